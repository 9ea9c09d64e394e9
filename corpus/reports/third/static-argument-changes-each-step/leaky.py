from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_platforms", "cpu")

STEPS, BATCH, FEATURES, ACTIONS = 40, 64, 16, 4


def td_loss(weights, states, targets):
    return jnp.mean((states @ weights - targets) ** 2)


@partial(jax.jit, static_argnames="learning_rate")
def update(weights, states, targets, learning_rate):
    loss, gradient = jax.value_and_grad(td_loss)(weights, states, targets)
    return weights - learning_rate * gradient, loss


def main():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((FEATURES, ACTIONS), dtype=np.float32)
    weights = jnp.zeros((FEATURES, ACTIONS))
    losses = []
    for step in range(STEPS):
        states = rng.standard_normal((BATCH, FEATURES), dtype=np.float32)
        weights, loss = update(weights, states, states @ truth, learning_rate=0.5 * (1 - step / STEPS))
        losses.append(float(loss))
    print(f"loss fell from {losses[0]:.3f} to {losses[-1]:.5f}")


if __name__ == "__main__":
    main()
