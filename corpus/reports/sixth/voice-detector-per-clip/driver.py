import numpy as np
import webrtcvad

RATE, FRAME = 8000, 240
BATCHES, BATCH, FRAMES = 500, 64, 8


def load_batch(rng):
    time = np.arange(FRAME * FRAMES) / RATE
    tones = np.sin(2 * np.pi * rng.uniform(100, 400, (BATCH, 1)) * time)
    return (tones * rng.choice([5, 6000], (BATCH, 1))).astype(np.int16)


def speech_share(clip):
    detector = webrtcvad.Vad(2)
    return sum(detector.is_speech(frame.tobytes(), RATE) for frame in clip.reshape(-1, FRAME)) / FRAMES


def main():
    rng = np.random.default_rng(0)
    kept = 0
    for _ in range(BATCHES):
        clips = load_batch(rng)
        kept += sum(speech_share(clip) > 0.5 for clip in clips)
    print(f"kept {kept} of {BATCHES * BATCH} clips")


if __name__ == "__main__":
    main()
