"""The commands under test are the manual's own."""

import re

from harness import ROOT

PROGRAMS = ROOT / "tests/clusters/programs"


def block(containing, changes=None):
    """The one block of docs/distributed.md with those words. `changes` scale it down to one machine."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / "docs/distributed.md").read_text(), re.MULTILINE | re.DOTALL)
    [text] = [text for text in blocks if containing in text]
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    return text


def shell(project, script):
    return project.finish(project.start(["sh", "-ec", script]))
