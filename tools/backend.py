"""The build backend that pip calls: maturin's, once Cargo.lock has been made from the pins."""

import functools
import importlib
import os
import shutil
from collections.abc import Callable
from typing import Any

import pins

_maturin = importlib.import_module("maturin")
# It warns of any backend but itself.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def _pinned(hook: Callable[..., str]) -> Callable[..., str]:
    # pip reads a hook's signature.
    @functools.wraps(hook)
    def call(*arguments: Any, **keywords: Any) -> str:
        _find_rust()
        pins.lock()
        return hook(*arguments, **keywords)

    return call


def _find_rust() -> None:
    """maturin fetches a Rust where there is none, but only after the pins have needed it."""
    if not shutil.which("cargo") and "puccinialin" in _maturin.get_requires_for_build_sdist():
        os.environ.update(importlib.import_module("puccinialin").setup_rust())


get_requires_for_build_editable = _maturin.get_requires_for_build_editable
get_requires_for_build_sdist = _maturin.get_requires_for_build_sdist
get_requires_for_build_wheel = _maturin.get_requires_for_build_wheel
prepare_metadata_for_build_editable = _pinned(_maturin.prepare_metadata_for_build_editable)
prepare_metadata_for_build_wheel = _pinned(_maturin.prepare_metadata_for_build_wheel)
build_editable = _pinned(_maturin.build_editable)
build_sdist = _pinned(_maturin.build_sdist)
build_wheel = _pinned(_maturin.build_wheel)
