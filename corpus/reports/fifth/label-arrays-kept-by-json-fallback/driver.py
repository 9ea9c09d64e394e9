import tempfile

import numpy as np
import orjson

CLASSES = np.array(["background", "pedestrian", "bicycle", "car", "truck", "traffic light"])
BATCHES, BOXES = 400, 1500


def plain(value):
    if isinstance(value, np.ndarray):
        return value.tolist()
    raise TypeError(type(value))


def detect(rng, weights):
    features = rng.normal(size=(BOXES, 16)).astype(np.float32)
    logits = features @ weights
    labels = CLASSES[logits.argmax(axis=1)]
    return {"labels": labels, "scores": logits.max(axis=1)}


def write_record(sink, record):
    sink.write(orjson.dumps(record, default=plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE))


def main():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(16, len(CLASSES))).astype(np.float32)
    with tempfile.TemporaryFile() as sink:
        for batch in range(BATCHES):
            write_record(sink, {"batch": batch, **detect(rng, weights)})
        print(f"wrote {sink.tell()} bytes of predictions")


if __name__ == "__main__":
    main()
