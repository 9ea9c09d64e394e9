import numpy as np
from astropy.io import fits

SOURCES, DRAWS = 8000, 300


def make_catalogue(rng):
    return fits.BinTableHDU.from_columns(
        [
            fits.Column(name="flux", format="D", array=rng.lognormal(size=SOURCES)),
            fits.Column(name="flux_error", format="D", array=rng.uniform(0.05, 0.3, size=SOURCES)),
        ]
    )


def perturbed(catalogue, rng):
    mock = catalogue.copy()
    mock.data["flux"] += rng.normal(size=SOURCES) * mock.data["flux_error"]
    return mock


def main():
    rng = np.random.default_rng(0)
    catalogue = make_catalogue(rng)
    detected = np.zeros(SOURCES)
    for _ in range(DRAWS):
        mock = perturbed(catalogue, rng)
        detected += mock.data["flux"] > 5 * mock.data["flux_error"]
    print(f"completeness {detected.mean() / DRAWS:.3f}")


if __name__ == "__main__":
    main()
