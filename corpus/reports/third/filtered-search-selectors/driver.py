import faiss
import numpy as np

DOCUMENTS, DIM, GROUPS, QUERIES = 20000, 32, 16, 600


class Retriever:
    def __init__(self, vectors, groups):
        self.index = faiss.IndexFlatIP(DIM)
        self.index.add(vectors)
        self.groups = groups

    def search(self, query, allowed_groups, k=10):
        visible = np.flatnonzero(np.isin(self.groups, allowed_groups))
        params = faiss.SearchParameters()
        params.sel = faiss.IDSelectorBatch(visible)
        scores, ids = self.index.search(query[None], k, params=params)
        return scores[0], ids[0]


def main():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((DOCUMENTS, DIM), dtype=np.float32)
    retriever = Retriever(vectors, rng.integers(GROUPS, size=DOCUMENTS))
    best = 0.0
    for _ in range(QUERIES):
        query = rng.standard_normal(DIM, dtype=np.float32)
        scores, _ = retriever.search(query, rng.choice(GROUPS, 3, replace=False))
        best += scores[0]
    print(f"mean top score {best / QUERIES:.2f}")


if __name__ == "__main__":
    main()
