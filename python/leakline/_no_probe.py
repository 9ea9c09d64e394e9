"""Stands in for `_probe` on macOS and Windows, so that a program that uses the API still imports and runs there."""

from typing import NoReturn


def start(folder: str | None) -> NoReturn:
    raise RuntimeError("looking into a running program needs Linux, such as WSL 2 or a container")


def is_running() -> bool:
    return False


def step() -> None:
    pass
