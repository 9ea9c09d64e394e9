kept = []
for step in range(400_000):
    work = bytearray(100_000)
    kept.append(bytes(1000))
