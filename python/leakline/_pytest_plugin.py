"""The `assert_no_leak` fixture. Nothing else of leakline is loaded until a test uses it."""

import sys
from collections.abc import Callable

import pytest

import leakline


def _assert_no_leak(
    step: Callable[[], object],
    *,
    steps: int = 30,
    max_peak: int | str | None = None,
    max_growth: int | str | None = None,
) -> "leakline.Report":
    __tracebackhide__ = True
    from leakline import _native

    if steps < 5:
        raise ValueError("at least 5 steps are needed to judge")
    peak, growth = (None if size is None else _native.size(str(size)) for size in (max_peak, max_growth))
    with leakline.watch() as watching:
        for _ in range(steps):
            step()
            leakline.step()
    report = watching.report
    if excesses := _native.excesses(report.to_json(), peak, growth):
        text = _native.render(report.to_json(), "text" if peak is None else "peak")
        pytest.fail("\n".join(["", *excesses, text]), pytrace=False)
    is_allowed = growth is not None and report.verdict == "leak" and all(it.bytes_per_step for it in report.findings)
    if report.verdict != "healthy" and not is_allowed:
        pytest.fail(f"\n{report}", pytrace=False)
    return report


@pytest.fixture
def assert_no_leak() -> Callable[..., "leakline.Report"]:
    """`assert_no_leak(step, steps=30)` calls `step` that often, and fails with leakline's report if it leaks.

    `max_peak` and `max_growth` are budgets, in bytes or as text such as "2GiB". A leak within `max_growth` passes.
    Where there is no probe, the test is skipped.
    """
    if sys.platform != "linux":
        pytest.skip("leakline's assert_no_leak needs Linux")
    return _assert_no_leak
