"""The page's charts of the peak, driven in a browser."""

import contextlib
import json
import re

import pytest
from browser import opened
from harness import BLOCK, Project

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

TRANSFORMER = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(256, 128)
        self.layers = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(128, 256)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)

model = Model()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(30):
    tokens = torch.randint(256, (16, 64))
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

MARKUP = "</script><!--<img id=planted src=x>&amp;"
NO_PATTERN = "(a+[*\\"
ODD_NAMES = [MARKUP, NO_PATTERN, "__proto__", "\x1b[2J\u202e\n"]


@pytest.fixture(scope="module")
def transformer_page(tmp_path_factory):
    with contextlib.closing(Project(tmp_path_factory.mktemp("transformer"))) as project:
        project.run(BLOCK, TRANSFORMER, options=["--html", "page.html"]).assert_healthy()
    return project.folder / "page.html"


@pytest.fixture
def page(transformer_page):
    with opened(transformer_page) as page:
        yield page


def page_with(project, peak):
    """`leakline compare` is the command that takes a report's JSON, and its page is the later report's."""
    project.write(json.dumps({"format": 1, "verdict": "healthy", "at_peak": peak}), name="peak.json")
    result = project.leakline("compare", "--html", "page.html", "peak.json", "peak.json")
    assert result.status == 0, result.stderr
    return project.folder / "page.html"


def boxes(page, name):
    return page.locator("#flame g").filter(has=page.locator("title", has_text=re.compile(f"^{re.escape(name)}: ")))


def box(page, name):
    """The widest of that name."""
    expect(boxes(page, name).first).to_be_attached()
    return max(boxes(page, name).all(), key=lambda box: float(box.get_attribute("width")))


def expect_full_width(page, name, is_full=True):
    check = expect(box(page, name).locator("rect"))
    width = page.locator("#flame svg").get_attribute("width")
    (check.to_have_attribute if is_full else check.not_to_have_attribute)("width", width)


def style(element, name):
    return element.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def picture(page):
    return page.eval_on_selector("#course-chart canvas", "canvas => canvas.toDataURL()")


def hover_course(page, fraction):
    area = page.locator("#course-chart .u-over")
    area.hover(position={"x": area.bounding_box()["width"] * fraction, "y": 50})
    return page.inner_text("#course-readout")


def zoom_course(page):
    whole_range, whole_picture = page.inner_text("#course-range"), picture(page)
    hover_course(page, 0.3)
    page.mouse.down()
    hover_course(page, 0.45)
    hover_course(page, 0.6)
    page.mouse.up()
    expect(page.locator("#course-range")).not_to_have_text(whole_range)
    assert picture(page) != whole_picture
    page.press("#course-chart", "0")
    expect(page.locator("#course-range")).to_have_text(whole_range)
    page.click("#course-zoom-in")
    expect(page.locator("#course-range")).not_to_have_text(whole_range)


def test_a_healthy_runs_page_leads_with_the_peak(page):
    headings = page.locator("h2:visible").all_inner_texts()
    assert headings[0].startswith("The peak: ")
    assert headings.index("Flame graph of the peak") < headings.index("Memory over steps")
    assert {"What would lower the peak", "Activations by module", "The largest tensors"} <= set(headings)


def test_the_course_reads_out_the_peak_and_then_what_is_under_the_pointer(page):
    expect(page.locator("#course-readout")).to_contain_text("At the peak")
    readouts = [hover_course(page, twentieth / 20) for twentieth in range(1, 20)]
    assert all("activations" in readout for readout in readouts)
    assert any("(forward)" in readout for readout in readouts)
    assert any("(backward)" in readout for readout in readouts)
    page.mouse.move(0, 0)
    expect(page.locator("#course-readout")).to_contain_text("At the peak")


def test_the_course_zooms_by_itself_and_keeps_its_zoom_in_another_theme(page):
    other_range = page.inner_text("#range")
    zoom_course(page)
    zoomed_range, zoomed_picture = page.inner_text("#course-range"), picture(page)
    page.click("#theme")
    assert picture(page) != zoomed_picture
    assert (page.inner_text("#course-range"), page.inner_text("#range")) == (zoomed_range, other_range)
    page.click("#course-zoom-reset")
    expect(page.locator("#course-range")).not_to_have_text(zoomed_range)


def test_the_flame_graph_reads_out_zooms_and_resets(page):
    box(page, "mlp").hover()
    expect(page.locator("#flame-readout")).to_contain_text(re.compile(r"layers\[\*\] . mlp.*% of tensors"))
    expect_full_width(page, "mlp", False)
    box(page, "mlp").click()
    expect_full_width(page, "mlp")
    expect(boxes(page, "head")).to_have_count(0)
    page.click("#flame-reset")
    expect_full_width(page, "mlp", False)
    expect(box(page, "layers[*]").locator("div")).to_have_text("layers[*]")


def test_the_flame_graph_takes_keys(page):
    for _ in range(5):
        page.press("#flame", "ArrowDown")
        if page.inner_text("#flame-readout b") == "mlp":
            break
    page.press("#flame", "Enter")
    expect_full_width(page, "mlp")
    page.press("#flame", "0")
    expect_full_width(page, "mlp", False)


def test_a_search_is_for_plain_text_and_carries_over_to_the_other_tree(page):
    page.fill("#flame-search", "LAYERS[*]")
    expect(page.locator("#flame-matches")).to_contain_text(re.compile(r"^1 match: .*% of tensors"))
    expect(page.locator("#flame .match div")).to_have_text(["layers[*]"])
    page.get_by_role("button", name="By stack").click()
    expect(page.locator("#flame-matches")).to_have_text("0 matches")
    page.fill("#flame-search", "train.py")
    expect(page.locator("#flame .match").first).to_be_visible()
    page.get_by_role("button", name="By module").click()
    page.click("#flame-reset")
    expect(page.locator("#flame-matches")).to_be_empty()
    expect(box(page, "mlp")).to_have_css("opacity", "1")


def test_a_part_has_one_colour(page):
    bar = page.locator(".share", has=page.get_by_text("activations", exact=True)).first.locator("rect")
    in_course = page.locator("#course-readout li", has_text="activations").locator("i")
    in_flame = box(page, "activations").locator("rect")
    assert style(bar, "fill") == style(in_course, "backgroundColor") == style(in_flame, "fill")
    assert style(in_flame, "fill") != style(box(page, "mlp").locator("rect"), "fill")


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    room = page.locator("#flame").evaluate("area => area.clientWidth")
    for drawing in ["#flame svg", "#course-chart canvas"]:
        expect(page.locator(drawing)).to_have_css("width", f"{room}px")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_odd_names_stay_text(project):
    tree = [{"name": MARKUP, "bytes": 4096}]
    tree += [{"name": name, "parent": 0, "bytes": 1024, "is_part": True} for name in ODD_NAMES]
    peak = {
        "memory": MARKUP,
        "bytes": 4096,
        "parts": [{"what": name, "bytes": 1024, "is_tensors": True} for name in ODD_NAMES],
        "modules": [{"module": MARKUP, "class": MARKUP, "bytes": 1024}],
        "held_for_nothing": [{"kind": "peak", "title": MARKUP, "holder": MARKUP}],
        "course": {
            "x": [0, 10, 20, 30, 40],
            "parts": [{"name": name, "bytes": [0, 512, 1024, 512, 0]} for name in ODD_NAMES],
            "phases": [{"phase": name, "x": 10 * index} for index, name in enumerate(ODD_NAMES)],
            "peak_at": 20,
        },
        "by_module": tree,
        "by_stack": tree,
    }
    with opened(page_with(project, peak)) as page:
        assert f"({MARKUP})" in hover_course(page, 0.02)
        for label in page.locator("#flame .part").all():
            label.hover()
        expect(page.locator("#flame .part div")).to_have_text([*ODD_NAMES[:3], r"\x1b[2J\u202e\n"])
        page.fill("#flame-search", NO_PATTERN)
        expect(page.locator("#flame-matches")).to_have_text("1 match: 1.0 KiB, 25% of tensors")
        page.locator("#flame .part").first.click()
        expect(page.locator("#flame-readout b")).to_have_text(MARKUP)
        assert page.locator("#planted").count() == 0
        assert not {"\x1b", "\u202e"} & set(page.text_content(".leakline"))


def test_malformed_charts_show_what_they_can(project):
    parents = {"root": 9, "own parent": 1, "too early": 4, "out of range": 99, "sound": 0}
    peak = {
        "course": {
            "x": [0, 4, 4, 2, 8, 12, 16, 20],
            "parts": [{"name": "activations", "bytes": [900] * 7}, {"name": "", "bytes": [90] * 20}],
            "phases": [{"phase": "", "x": 500}, {"phase": "forward", "x": 3}],
            "peak_at": 999,
        },
        "by_stack": [{"name": name, "parent": parent, "bytes": 10} for name, parent in parents.items()],
    }
    with opened(page_with(project, peak)) as page:
        zoom_course(page)
        expect(page.locator("#flame g div")).to_have_text(["root", "sound"])
        expect(page.locator("#flame-trees button")).to_have_text(["By stack"])
    with opened(page_with(project, {"course": {}})) as page:
        assert page.locator("#course-sheet, #flame-sheet").count() == 0


def test_the_largest_charts_can_be_explored(project):
    tree = [{"name": "root", "bytes": 50 << 20}]
    for stack in range(50):
        for level in range(60):
            tree.append({"name": f"f{stack}_{level}", "parent": len(tree) - 1 if level else 0, "bytes": 1 << 20})
    phases = [("loading", 0), ("forward", 1), ("backward", 2000)]
    course = {
        "x": list(range(0, 100_000, 100)),
        "parts": [{"name": "activations", "bytes": [(1 + point % 50) << 20 for point in range(1000)]}],
        "phases": [{"phase": phase, "x": 5000 * turn + x} for turn in range(20) for phase, x in phases],
        "peak_at": 4900,
    }
    with opened(page_with(project, {"course": course, "by_stack": tree})) as page:
        zoom_course(page)
        page.fill("#flame-search", "f7_")
        expect(page.locator("#flame-matches")).to_have_text("60 matches: 1.0 MiB, 2% of tensors")
        box(page, "f7_59").click()
        expect(page.locator("#flame g")).to_have_count(61)
        expect(page.locator("#flame-readout")).to_be_in_viewport()
