import random
import tempfile
import zlib
from itertools import islice
from pathlib import Path

import numpy as np
from lxml import etree

WORDS = "protein cell tumour gene patient trial dose response therapy receptor cohort risk signal tissue".split()
ARTICLES, BATCH, BUCKETS = 12800, 64, 1024


def export(path):
    rng = random.Random(0)
    with path.open("w") as out:
        out.write("<ArticleSet>\n")
        for index in range(ARTICLES):
            authors = "".join(f"<Author><Name>Author {rng.randrange(9999)}</Name></Author>" for _ in range(4))
            abstract = " ".join(rng.choices(WORDS, k=120))
            out.write(f'<Article id="{index}"><Authors>{authors}</Authors><Abstract>{abstract}</Abstract></Article>\n')
        out.write("</ArticleSet>\n")


def abstracts(path):
    for _, article in etree.iterparse(str(path), tag="Article"):
        yield article.findtext("Abstract")
        article.clear()
        while article.getprevious() is not None:
            del article.getparent()[0]


def batches(items):
    while batch := list(islice(items, BATCH)):
        yield batch


def main():
    document_frequency = np.zeros(BUCKETS, dtype=np.int64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "articles.xml"
        export(path)
        for batch in batches(abstracts(path)):
            for text in batch:
                document_frequency[[zlib.crc32(word.encode()) % BUCKETS for word in set(text.split())]] += 1
    print(f"{np.count_nonzero(document_frequency)} buckets in use")


if __name__ == "__main__":
    main()
