import lz4.frame
import numpy as np

BATCH, BATCHES, SIDE = 8, 400, 128


def sensor_frames(rng):
    for _ in range(BATCH):
        depth = np.repeat(rng.integers(0, 4000, SIDE * SIDE // 8, dtype=np.uint16), 8)
        packet = bytearray(lz4.frame.compress(depth.tobytes(), content_checksum=True))
        if rng.random() < 0.2:  # the radio link is noisy
            packet[rng.integers(64, len(packet) - 16)] ^= 0x10
        yield bytes(packet)


def collate(packets):
    frames = []
    for packet in packets:
        try:
            raw = lz4.frame.decompress(packet)
        except RuntimeError:
            continue
        frames.append(np.frombuffer(raw, dtype=np.uint16).reshape(SIDE, SIDE))
    return frames


def main():
    rng = np.random.default_rng(0)
    background, count = np.zeros((SIDE, SIDE)), 0
    for _ in range(BATCHES):
        frames = collate(sensor_frames(rng))
        background += sum(frame.astype(np.float64) for frame in frames)
        count += len(frames)
    print(f"{count} good frames, mean depth {background.mean() / count:.1f}")


if __name__ == "__main__":
    main()
