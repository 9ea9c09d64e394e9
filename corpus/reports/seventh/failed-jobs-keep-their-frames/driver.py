"""Run drift checks as scheduled coroutine jobs; a check raises when its window has drifted."""

import asyncio
import logging

import numpy as np
from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
from apscheduler.schedulers.asyncio import AsyncIOScheduler

WINDOWS = 900


class DriftError(Exception):
    pass


async def check_window(index):
    rng = np.random.default_rng(index)
    window = rng.random((2048, 128), dtype=np.float32) + index / WINDOWS
    await asyncio.sleep(0)
    shift = float(np.abs(window.mean(0) - 0.5).max())
    if shift > 0.1:
        raise DriftError(f"window {index} moved by {shift:.2f}")


async def main():
    logging.getLogger("apscheduler").setLevel(logging.CRITICAL)
    outcomes = asyncio.Queue()
    scheduler = AsyncIOScheduler(timezone="UTC")
    scheduler.add_listener(lambda event: outcomes.put_nowait(event.code), EVENT_JOB_ERROR | EVENT_JOB_EXECUTED)
    scheduler.start()
    drifted = 0
    for index in range(WINDOWS):
        scheduler.add_job(check_window, args=[index], misfire_grace_time=600)
        drifted += await outcomes.get() == EVENT_JOB_ERROR
    scheduler.shutdown()
    print(f"{drifted} of {WINDOWS} windows drifted")


if __name__ == "__main__":
    asyncio.run(main())
