"""Fit a small model for each tenant and score that tenant's requests."""

import numpy as np
from pydantic import validate_call

TENANTS, FEATURES = 200, 32


class TenantModel:
    def __init__(self, tenant):
        rng = np.random.default_rng(tenant)
        self.examples = rng.standard_normal((1000, FEATURES))
        self.labels = rng.integers(0, 2, 1000)

    @validate_call
    def predict(self, features: list[float], neighbours: int = 5) -> float:
        distances = np.linalg.norm(self.examples - features, axis=1)
        return float(self.labels[distances.argsort()[:neighbours]].mean())


def serve(tenant, requests):
    model = TenantModel(tenant)
    return [model.predict(features, neighbours="7") for features in requests]


def main():
    rng = np.random.default_rng(0)
    total = 0.0
    for tenant in range(TENANTS):
        requests = rng.standard_normal((8, FEATURES)).tolist()
        total += sum(serve(tenant, requests))
    print(f"mean score {total / TENANTS / 8:.3f}")


if __name__ == "__main__":
    main()
