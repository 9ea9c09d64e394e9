"""Run small clustering jobs; each job's structured log is compressed into one archive."""

import gzip
import io
import tempfile

import numpy as np
import structlog

JOBS, ROUNDS = 450, 120
PROCESSORS = [
    structlog.processors.add_log_level,
    structlog.processors.TimeStamper(fmt="iso"),
    structlog.processors.JSONRenderer(),
]


def cluster(points, log):
    centres = points[:4].copy()
    for turn in range(ROUNDS):
        point = points[turn % len(points)]
        nearest = int(((centres - point) ** 2).sum(1).argmin())
        centres[nearest] += 0.1 * (point - centres[nearest])
        log.info("moved", turn=turn, cluster=nearest, centre=centres[nearest].tolist())
    return centres


def run_job(job, rng):
    stream = io.StringIO()
    sink = structlog.WriteLogger(stream)
    log = structlog.wrap_logger(sink, processors=PROCESSORS).bind(job=job)
    centres = cluster(rng.normal(size=(64, 12)), log)
    log.info("done", spread=float(centres.std()))
    return stream.getvalue()


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryFile() as archive:
        for job in range(JOBS):
            text = run_job(job, rng)
            archive.write(gzip.compress(text.encode(), compresslevel=1))
        print(f"archived {archive.tell()} bytes")


if __name__ == "__main__":
    main()
