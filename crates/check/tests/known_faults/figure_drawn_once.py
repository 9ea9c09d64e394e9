"""Sound: the figures are never closed, but the function runs once, after training."""

import matplotlib.pyplot as plt


def plot_loss(history, keys=("loss",)):
    for key in keys:
        plt.figure()
        plt.plot(history[key])
        plt.savefig(f"{key}.png")
