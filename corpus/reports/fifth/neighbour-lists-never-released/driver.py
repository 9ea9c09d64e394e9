import numpy as np
from annoy import AnnoyIndex

DIM, ITEMS, BATCHES = 24, 4000, 300


def build_index(embeddings):
    index = AnnoyIndex(DIM, "angular")
    index.set_seed(0)
    for item, vector in enumerate(embeddings):
        index.add_item(item, vector)
    index.build(8, n_jobs=1)
    return index


def hard_negatives(index, anchor, margin=0.9):
    items, distances = index.get_nns_by_vector(anchor, 150, include_distances=True)
    return [item for item, distance in zip(items, distances) if distance > margin][:10]


def main():
    rng = np.random.default_rng(0)
    index = build_index(rng.normal(size=(ITEMS, DIM)).tolist())
    times_mined = np.zeros(ITEMS, dtype=int)
    for _ in range(BATCHES):
        anchors = rng.normal(size=(16, DIM)).tolist()
        for anchor in anchors:
            times_mined[hard_negatives(index, anchor)] += 1
    print(f"{np.count_nonzero(times_mined)} items served as negatives")


if __name__ == "__main__":
    main()
