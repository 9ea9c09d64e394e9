"""Figures and hooks in code that a framework calls again and again."""

import lightning as L
import matplotlib.pyplot as plt
import wandb


def spectrogram_figure(values):
    figure, axes = plt.subplots()  # expect: likely unclosed-figure
    axes.imshow(values)
    return figure


def figure_for_the_caller(values):
    figure, axes = plt.subplots()
    axes.plot(values)
    return figure


def save_curve(values, path):
    plt.plot(values)  # expect: likely unclosed-figure
    plt.savefig(path)


def show_curve(values):
    plt.figure()
    plt.plot(values)
    plt.show()


class Plots(L.Callback):
    def on_validation_epoch_end(self, trainer, module):
        figure = plt.figure()  # expect: unclosed-figure
        figure.savefig("latest.png")

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        wandb.log({"input": wandb.Image(spectrogram_figure(batch))})

    def on_test_batch_end(self, trainer, module, outputs, batch, index):
        trainer.logger.experiment.add_figure("input", figure_for_the_caller(batch))

    def on_train_epoch_end(self, trainer, module):
        for name, weight in module.named_parameters():
            plt.figure()  # expect: unclosed-figure
            plt.hist(weight)
            plt.savefig(name)
        plt.close()

    def on_fit_end(self, trainer, module):
        plt.figure()
        plt.savefig("final.png")


class Gradients(L.Callback):
    def on_fit_start(self, trainer, module):
        module.head.register_forward_hook(print)

    def on_train_epoch_start(self, trainer, module):
        for layer in module.children():
            layer.register_full_backward_hook(print)  # expect: repeated-hook

    def on_train_batch_start(self, trainer, module, batch, index):
        self.handle = module.head.register_forward_hook(print)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.handle.remove()


class Saliency:
    def __init__(self, layer):
        self.activations = []
        layer.register_forward_hook(self.keep)  # expect: likely hook-keeps-owner

    def keep(self, module, inputs, output):
        self.activations.append(output.detach())  # expect: likely growing-module-state


class Tap:
    def __call__(self, module, inputs, output):
        self.outputs.append(output)


class Extractor:
    def __init__(self, layers):
        self.tap = Tap()
        for layer in layers:
            layer.register_forward_hook(self.tap)  # expect: likely hook-keeps-owner


def export_masks(samples):
    for sample in samples:
        figure = plt.figure()  # expect: likely unclosed-figure
        if sample.is_empty:
            continue
        figure.savefig(sample.name)
        plt.close(figure)
