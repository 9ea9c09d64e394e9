"""Holders of many shapes are named as the source names them, at the line that feeds them."""

import pytest
from harness import assert_finding

SIZE = 200_000
# The set-up, the statement of each step, the holder and a part of the line to change.
HOLDERS = {
    "a closure's variable": (
        "def recorder():\n    seen = []\n    return lambda value: seen.append(value)\nrecord = recorder()",
        "record(item)",
        "record() -> seen",
        "seen.append",
    ),
    "a default argument": (
        "def remember(value, memo=[]):\n    memo.append(value)",
        "remember(item)",
        "remember() -> memo",
        "memo.append",
    ),
    "a keyword's default": (
        "def remember(value, *, memo=[]):\n    memo.append(value)",
        "remember(item)",
        "remember() -> memo",
        "memo.append",
    ),
    "a heap": ("import heapq\nbest = []", "heapq.heappush(best, (-step, item))", "best", "heappush"),
    "a list that is replaced by a longer copy": ("kept = []", "kept = kept + [item]", "kept", "kept + [item]"),
    "an array of objects": ("import numpy\nrows = numpy.empty(99, object)", "rows[step] = item", "rows", "rows[step]"),
    "numbered attributes": (
        "import types\nstore = types.SimpleNamespace()",
        "setattr(store, f'output_{step}', item)",
        "store",
        "setattr",
    ),
    "a named tuple's field": (
        "import collections\nrun = collections.namedtuple('Run', 'name frames')('a', ())",
        "run = run._replace(frames=(*run.frames, item))",
        "run.frames",
        "_replace",
    ),
}


@pytest.mark.parametrize("shape", HOLDERS)
def test_the_holder_has_its_name_line_and_rate(project, shape):
    start, statement, holder, line = HOLDERS[shape]
    result = project.run(f"{start}\nfor step in range(60):\n    item = bytearray({SIZE})\n    {statement}")
    (finding,) = result.report["findings"]
    assert finding["holder"] == holder
    assert_finding(finding, holder=holder, line=line, rate=SIZE)


def test_the_members_that_have_left_a_set_are_not_counted(project):
    project.run("""
        connections = set(range(-5000, 0))
        for step in range(300):
            connections.add((step, bytes(200_000)))
            if step >= 40:
                connections.remove((step - 40, bytes(200_000)))
    """)
    report = project.leakline("report", "--explain").report
    assert (report["verdict"], report["findings"]) == ("healthy", [])
    subject = next(it for it in report["considered"] if it["subject"] == "`connections`")
    assert "count of items rose" in subject["reasons_against"][0] and not subject["reasons_for"]


def test_explain_lists_what_was_considered_with_the_reasons(project):
    project.run("""
        import collections
        kept, recent, window = [], collections.deque(maxlen=500), []
        for step in range(100):
            kept.append(bytearray(200_000))
            recent.append(bytearray(300_000))
            window.append(bytearray(400_000))
            if step % 20 == 19:
                window.clear()
    """)
    assert "considered" not in project.leakline("report").report
    result = project.leakline("report", "--explain")
    subjects = {it["subject"]: it for it in result.report["considered"]}
    outcomes = [subjects[f"`{name}`"]["outcome"] for name in ("kept", "recent", "window")]
    assert outcomes == ["leak", "bounded", "transient"]
    assert subjects["`recent`"]["reasons_for"] and "cannot pass" in subjects["`recent`"]["reasons_against"][0]
    assert "transient: `window`\nagainst:   its count of items falls back again" in result.stdout


@pytest.mark.xfail(
    reason="the branch that was being filled is named, at a rate that counts its idle steps", strict=True
)
def test_a_tree_whose_branches_fill_in_turn_is_named_by_its_root(project):
    result = project.run("""
        tree = {}
        for step in range(300):
            leaves = tree.setdefault("run", {}).setdefault(step // 100, {}).setdefault(step // 10 % 10, {})
            leaves[step % 10] = bytearray(200_000)
    """)
    assert result.top["holder"] in ("tree", "tree['run']")
    assert result.top["bytes_per_step"] == pytest.approx(200_000, rel=0.1)
