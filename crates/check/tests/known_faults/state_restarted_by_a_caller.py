"""Sound: a caller in another file starts the state afresh for each batch."""

import torch


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.state = {}

    def init_state(self):
        self.state["previous"] = None

    def forward(self, tokens):
        if self.state["previous"] is not None:
            tokens = torch.cat([self.state["previous"], tokens], 1)
        self.state["previous"] = tokens
        return self.layers(tokens)
