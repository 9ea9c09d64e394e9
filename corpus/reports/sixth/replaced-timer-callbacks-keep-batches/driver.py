import io
import tempfile
from pathlib import Path

import numpy as np
import pycurl

BATCHES, BATCH, SAMPLES = 300, 4, 16


class BatchFetch:
    def __init__(self, multi, urls):
        self.multi = multi
        self.bodies = {url: io.BytesIO() for url in urls}
        self.wait = 0.0
        multi.setopt(pycurl.M_TIMERFUNCTION, self.set_timer)

    def set_timer(self, milliseconds):
        self.wait = max(milliseconds, 0) / 1000

    def run(self, handles):
        for handle, (url, body) in zip(handles, self.bodies.items()):
            handle.setopt(pycurl.URL, url)
            handle.setopt(pycurl.WRITEDATA, body)
            self.multi.add_handle(handle)
        while self.multi.perform()[1]:
            self.multi.select(self.wait)
        for handle in handles:
            self.multi.remove_handle(handle)
        return np.stack([np.frombuffer(body.getvalue(), dtype=np.float32) for body in self.bodies.values()])


def main():
    rng = np.random.default_rng(0)
    multi = pycurl.CurlMulti()
    handles = [pycurl.Curl() for _ in range(BATCH)]
    energy = 0.0
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"clip-{index}.f32" for index in range(SAMPLES)]
        for path in paths:
            rng.normal(size=8000).astype(np.float32).tofile(path)
        for _ in range(BATCHES):
            urls = [paths[index].as_uri() for index in rng.choice(SAMPLES, BATCH, replace=False)]
            energy += float(np.square(BatchFetch(multi, urls).run(handles)).mean())
    print(f"mean energy {energy / BATCHES:.3f}")


if __name__ == "__main__":
    main()
