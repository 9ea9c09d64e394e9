"""A synchronous batch job that fetches each batch's features concurrently."""

import anyio
import numpy as np
from anyio import to_thread

BATCHES, PARTS = 200, 4


def read_part(batch, part):
    return np.random.default_rng([batch, part]).standard_normal((128, 128), dtype=np.float32)


async def fetch_batch(batch):
    parts = [None] * PARTS

    async def fetch(part):
        parts[part] = await to_thread.run_sync(read_part, batch, part)

    async with anyio.create_task_group() as group:
        for part in range(PARTS):
            group.start_soon(fetch, part)
    return np.concatenate(parts)


def main():
    weights = np.random.default_rng(0).standard_normal(128, dtype=np.float32)
    flagged = 0
    for batch in range(BATCHES):
        features = anyio.run(fetch_batch, batch)
        flagged += int((features @ weights > 25).sum())
    print(f"{flagged} rows flagged")


if __name__ == "__main__":
    main()
