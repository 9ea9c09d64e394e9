import av
import numpy as np

CALLS, SECONDS, RATE, PACKET = 120, 20, 48000, 960


def packets(rng):
    for pcm in rng.integers(-3000, 3000, (SECONDS * RATE // PACKET, 1, PACKET), dtype=np.int16):
        frame = av.AudioFrame.from_ndarray(pcm, format="s16", layout="mono")
        frame.sample_rate = RATE
        yield frame


def loudness(frames):
    resampler = av.AudioResampler(format="flt", layout="mono", rate=16000)
    energy = samples = 0
    for frame in frames:
        for converted in resampler.resample(frame):
            wave = converted.to_ndarray()[0]
            energy += float(wave @ wave)
            samples += len(wave)
    return 10 * np.log10(energy / samples)


def main():
    rng = np.random.default_rng(0)
    levels = []
    for _ in range(CALLS):
        levels.append(loudness(packets(rng)))
    print(f"mean level {np.mean(levels):.1f} dBFS")


if __name__ == "__main__":
    main()
