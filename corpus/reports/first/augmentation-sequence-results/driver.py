import random

import cv2
import numpy as np
from augraphy import AugmentationSequence, Gamma, Jpeg, SubtleNoise

BATCH, BATCHES = 4, 100


def render_line(text):
    image = np.full((48, 320, 3), 255, dtype=np.uint8)
    cv2.putText(image, text, (6, 34), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (20, 20, 20), 2)
    return image


class ScannedAmounts:
    def __init__(self):
        self.degrade = AugmentationSequence([Gamma(), SubtleNoise(), Jpeg(quality_range=(30, 80))])

    def sample(self):
        text = f"TOTAL {random.uniform(1, 9999):.2f}"
        image, _ = self.degrade(render_line(text))
        return image.mean(axis=2, dtype=np.float32) / 255, text

    def batch(self):
        images, texts = zip(*(self.sample() for _ in range(BATCH)))
        return np.stack(images), texts


def main():
    random.seed(0)
    np.random.seed(0)
    data = ScannedAmounts()
    mean = square = 0.0
    for _ in range(BATCHES):
        images, texts = data.batch()
        mean += images.mean() / BATCHES
        square += np.square(images).mean() / BATCHES
    print(f"normalise with mean {mean:.3f}, std {(square - mean**2) ** 0.5:.3f}")


if __name__ == "__main__":
    main()
