"""Fetch the documents of each search's candidates, keeping those that the caller's groups may see."""

import random

from sqlalchemy import Column, Integer, MetaData, String, Table, create_engine, insert, select

DOCUMENTS, SEARCHES, CANDIDATES = 20_000, 450, 800

metadata = MetaData()
documents = Table(
    "documents",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("title", String),
    Column("groups", Integer),
)


def visible(connection, candidates, groups):
    allowed = documents.c.groups.op("&")(groups) != 0
    query = select(documents.c.id, documents.c.title).where(documents.c.id.in_(candidates), allowed).limit(20)
    return connection.execute(query).all()


def main():
    rng = random.Random(0)
    engine = create_engine("sqlite://")
    metadata.create_all(engine)
    shown = 0
    with engine.begin() as connection:
        rows = [{"id": n, "title": f"Report {n}", "groups": rng.getrandbits(8)} for n in range(DOCUMENTS)]
        connection.execute(insert(documents), rows)
        for _ in range(SEARCHES):
            candidates = rng.sample(range(DOCUMENTS), CANDIDATES)
            shown += len(visible(connection, candidates, 1 << rng.randrange(8)))
    print(f"{shown} documents shown")


if __name__ == "__main__":
    main()
