"""Makes `CASE_DEVICE` the current device of a program that picks `cuda` where it can.

With `CASE_LOOP`, which is `file:head:body`, it also writes `torch.cuda.memory_allocated()` to `allocated.txt` at each
turn of that loop.
"""

import os
import sys
from types import FrameType
from typing import Any


def choose_device(device: str) -> None:
    import torch

    # The stand-in has no cuDNN.
    torch.backends.cudnn.enabled = "STAND_IN_FILE" not in os.environ
    if device != "cuda:0":
        torch.on_first_device = torch.empty(1 << 20, device="cuda:0")
        torch.cuda.set_device(device)


def note_each_turn(file: str, head: str, body: str) -> None:
    import torch

    passed_head = False

    def at_line(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal passed_head
        if event == "line" and frame.f_lineno == int(head):
            passed_head = True
        elif event == "line" and frame.f_lineno == int(body) and passed_head:
            passed_head = False
            with open("allocated.txt", "a") as notes:
                print(torch.cuda.memory_allocated(), file=notes)
        return at_line

    sys.settrace(lambda frame, event, argument: at_line if frame.f_code.co_filename.endswith(file) else None)


# `leakline` itself starts as `python -m`.
if sys.argv[0] != "-m":
    choose_device(os.environ["CASE_DEVICE"])
    if "CASE_LOOP" in os.environ:
        note_each_turn(*os.environ["CASE_LOOP"].split(":"))
