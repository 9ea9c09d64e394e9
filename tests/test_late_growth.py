"""Growth that only the slower readings show is found though it starts late, or pauses.

The programs mark their steps, since a loop this fast with no model is not seen at each turn.
"""

import pytest
from harness import assert_finding

# Rows that are cut short leave holes between them, each just too small for the next row: 3.9 MB a step.
SHRUNK_ROWS = """
import leakline
import numpy as np

np.ones(4_000_000)  # After this, glibc takes blocks of such sizes from its heap.
kept = []
for step in range(120):
    leakline.step()
    rows = [np.ones({length} + 8 * step if {when} else 20) for _ in range(8)]
    for row in rows:
        row.resize(20, refcheck=False)
    kept.extend(rows)
"""

OPEN_FILES = """
import leakline, os

for step in range(120):
    leakline.step()
    if {when}:
        opened = [os.open(os.devnull, os.O_RDONLY) for _ in range(4)]
"""


def fragment(project, when, length=70_000):
    return project.run(SHRUNK_ROWS.format(when=when, length=length))


@pytest.mark.parametrize("when", ["step >= 95", "step < 10 or step >= 95", "step < 30 or step >= 105"])
def test_a_heap_that_fragments_to_the_end_is_a_leak(project, when):
    result = fragment(project, when)
    assert result.top["kind"] == "fragmentation", result.stderr
    assert_finding(result.top, holder="kept", line="kept.extend")


@pytest.mark.parametrize(
    ("when", "outlook"),
    [
        ("step < 30", "is not a leak"),
        ("step >= 106", "may still be growing"),
    ],
)
def test_a_heap_that_has_stopped_or_has_only_begun_gets_a_note(project, when, outlook):
    result = fragment(project, when)
    result.assert_healthy()
    (note,) = result.report["notes"]
    assert "freed but is kept by malloc" in note["text"]
    assert outlook in note["text"]


def test_the_note_counts_every_burst(project):
    result = fragment(project, "20 <= step < 27 or 70 <= step < 77")
    result.assert_healthy()
    (note,) = result.report["notes"]
    # Each burst leaves 26 MiB.
    assert int(note["text"].split(" MiB was freed")[0]) == pytest.approx(52, rel=0.3)


def test_a_few_large_jumps_that_go_on_are_not_called_healthy(project):
    result = fragment(project, "step % 25 == 10", length=500_000)
    # The heap's own small moves may make five jumps steady enough for a finding.
    assert result.report["verdict"] in ("inconclusive", "leak"), result.stderr
    assert "malloc" in result.report["summary"]


TOO_LATE = pytest.mark.xfail(reason="after a larger rise, the last steps get too few readings", strict=False)


@pytest.mark.parametrize("when", ["step >= 105", pytest.param("step < 30 or step >= 108", marks=TOO_LATE)])
def test_files_that_are_left_open_in_the_last_steps_are_a_leak(project, when):
    assert "4 files per step" in project.run(OPEN_FILES.format(when=when)).top["title"]
