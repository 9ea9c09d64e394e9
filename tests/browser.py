"""Drives an HTML report in headless Chromium, as a reader would."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Page

_BROWSERS = ("chromium", "chromium-browser")
_TIMEOUT_MS = 30_000

# Axes and grid are translucent and cover little, so only the stacked areas can make much of the canvas opaque.
_IS_PAINTED = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((alpha, index) => index % 4 === 3 && alpha === 255).length > canvas.width * canvas.height / 100;
}"""


@contextlib.contextmanager
def opened(page_path: str | os.PathLike[str]) -> Iterator[Page]:
    """The page, which must log no error and request nothing. Skips the test if there is no Chromium on PATH."""
    executable = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if executable is None:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    address = Path(page_path).resolve().as_uri()
    errors: list[str] = []
    requests: list[str] = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page(offline=True)
        page.set_default_timeout(_TIMEOUT_MS)
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert not errors, f"the page logged errors: {errors}"
        yield page
    assert not errors, f"the page logged errors: {errors}"
    assert requests == [address], f"the page made requests: {requests}"


def exercise(page_path: str | os.PathLike[str], expect_text: Iterable[str] = ()) -> None:
    """Assert that the page logs no error, requests nothing, draws and zooms its chart, and shows each text.

    A report with no timeline, such as one of `leakline check`, must have no chart; expect "Memory over" to insist on
    one.
    """
    with opened(page_path) as page:
        shown = page.inner_text("body")
        for text in expect_text:
            assert text in shown, f"{text!r} is not shown as text in:\n{shown}"

        timelines = page.evaluate("JSON.parse(document.getElementById('timelines').textContent)")
        assert page.locator("#chart canvas").count() == min(len(timelines), 1)
        if timelines:
            assert page.eval_on_selector("#chart canvas", _IS_PAINTED), "the chart is blank"
            # The narrowest view is three points wide, so a shorter run has nothing to zoom into.
            if len(timelines[0]["x"]) > 3:
                _zoom(page)
            _visit_timelines(page)


def _zoom(page: Page) -> None:
    def view() -> tuple[str, str]:
        return page.inner_text("#range"), page.eval_on_selector("#chart canvas", "canvas => canvas.toDataURL()")

    whole_range, whole_picture = view()
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart .u-over").bounding_box()
    assert box is not None
    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    zoomed_range, zoomed_picture = view()
    assert zoomed_range != whole_range, "dragging did not zoom"
    assert zoomed_picture != whole_picture, "the zoom was not drawn"

    page.press("#chart", "0")
    assert view()[0] == whole_range, "the 0 key did not reset the zoom"
    page.press("#chart", "+")
    assert view()[0] != whole_range, "the + key did not zoom"


def _visit_timelines(page: Page) -> None:
    for menu in page.locator("#choices select").all():
        for index in range(menu.locator("option").count()):
            menu.select_option(index=index)
            assert menu.evaluate("menu => menu.selectedIndex") == index, "the choice did not hold"
            assert page.locator("#chart canvas").count() == 1
