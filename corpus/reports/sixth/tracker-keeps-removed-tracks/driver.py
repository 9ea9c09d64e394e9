import numpy as np
import supervision as sv

FRAMES, VEHICLES, CLUTTER = 600, 6, 24


def detect(rng, frame):
    lanes = np.column_stack([100 + 2.0 * frame + 150 * np.arange(VEHICLES), 200 + 120 * np.arange(VEHICLES)])
    corners = np.vstack([lanes, rng.uniform(0, 3800, (CLUTTER, 2))])
    boxes = np.hstack([corners, corners + 48]).astype(np.float32)
    confidence = rng.uniform(0.5, 0.95, len(boxes))
    return sv.Detections(xyxy=boxes, confidence=confidence, class_id=np.zeros(len(boxes), dtype=int))


def main():
    rng = np.random.default_rng(0)
    tracker = sv.ByteTrack()
    followed = 0
    for frame in range(FRAMES):
        detections = detect(rng, frame)
        followed += len(tracker.update_with_detections(detections))
    print(f"{followed / FRAMES:.1f} tracks a frame")


if __name__ == "__main__":
    main()
