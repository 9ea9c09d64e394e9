import logging

import numpy as np
import pytest

log = logging.getLogger("quantizer")
SEEDS = 60


def quantize(weights):
    restored = np.empty_like(weights)
    for index, row in enumerate(weights):
        scale = np.abs(row).max() / 127
        codes = np.round(row / scale).astype(np.int8)
        log.debug("row %d scale %.6f codes %s", index, scale, codes.tolist())
        restored[index] = codes * scale
    return restored


@pytest.mark.parametrize("seed", range(SEEDS))
def test_round_trip(seed):
    weights = np.random.default_rng(seed).normal(size=(128, 512))
    assert np.abs(quantize(weights) - weights).max() < 0.05


if __name__ == "__main__":
    options = [__file__, "--disable-plugin-autoload", "-p", "no:cacheprovider", "-p", "no:terminal"]
    status = pytest.main([*options, "-p", "no:logging"])
    print("quantizer check:", status.name)
    raise SystemExit(status)
