"""Rank candidate experiments by the posterior variance that a Gaussian process would have left after each."""

import gc

import torch

if not hasattr(torch.jit, "script"):  # linear_operator still uses it as a decorator
    torch.jit.script = lambda function: function

import gpytorch

POINTS, DIMS, ROUNDS = 100, 4, 150


class Surrogate(gpytorch.models.ExactGP):
    def __init__(self, inputs, targets):
        super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, inputs):
        return gpytorch.distributions.MultivariateNormal(self.mean(inputs), self.kernel(inputs))


def remaining_variance(surrogate, candidate, grid):
    with torch.no_grad():
        outcome = surrogate(candidate).mean
    lookahead = surrogate.get_fantasy_model(candidate, outcome)
    with gpytorch.settings.detach_test_caches(False):
        posterior = lookahead(grid)
    return posterior.variance.mean().item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs = torch.rand(POINTS, DIMS, dtype=torch.double)
    surrogate = Surrogate(inputs, torch.sin(4 * inputs).sum(1)).double().eval()
    grid = torch.rand(32, DIMS, dtype=torch.double)
    surrogate(grid)
    gc.freeze()
    best = float("inf")
    for _round in range(ROUNDS):
        candidate = torch.rand(3, DIMS, dtype=torch.double)
        best = min(best, remaining_variance(surrogate, candidate, grid))
        gc.collect()
    print(f"lowest remaining variance {best:.5f}")


if __name__ == "__main__":
    main()
