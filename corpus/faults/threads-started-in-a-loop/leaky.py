import threading
import time

kept = []


def serve():
    while True:
        kept.append(bytearray(100_000))
        time.sleep(0.002)


for _ in range(4):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(2)
print(len(kept))
