import numpy as np
import zmq

FRAMES, HEIGHT, WIDTH = 600, 240, 320


class Detector:
    def __init__(self, context, address):
        self.socket = context.socket(zmq.SUB)
        self.socket.setsockopt(zmq.CONFLATE, 1)
        self.socket.subscribe(b"")
        self.socket.connect(address)
        self.background = np.zeros((HEIGHT, WIDTH, 3), np.float32)

    def look(self):
        if not self.socket.poll(50):
            return 0.0
        frame = np.frombuffer(self.socket.recv(), np.uint8).reshape(HEIGHT, WIDTH, 3)
        self.background += 0.1 * (frame - self.background)
        return float(np.abs(frame - self.background).mean())


def main():
    rng = np.random.default_rng(0)
    context = zmq.Context()
    camera = context.socket(zmq.PUB)
    port = camera.bind_to_random_port("tcp://127.0.0.1")
    detector = Detector(context, f"tcp://127.0.0.1:{port}")
    motion = 0.0
    for index in range(FRAMES):
        camera.send(rng.integers(0, 255, size=(HEIGHT, WIDTH, 3), dtype=np.uint8).tobytes())
        if index % 3 == 0:
            motion = max(motion, detector.look())
    print(f"largest motion {motion:.1f}")
    context.destroy(linger=0)


if __name__ == "__main__":
    main()
