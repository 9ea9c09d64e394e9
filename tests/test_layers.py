"""The probe's structure. Cargo keeps circles from between crates, and this keeps them from within."""

import graphlib
import re

import pytest
from harness import ROOT

ABOVE_THE_RUNTIME = ["steps", "ledger", "heap", "investigation", "probe", "binding"]


def code_of(path):
    return re.sub(r"//.*", "", path.read_text())


def imports(folder, prefix):
    """For each module in `folder`, the others that it names after `prefix`."""
    files = {path.stem: list(path.rglob("*.rs")) or [path] for path in folder.iterdir()}
    files.pop("lib", None)
    graph = {}
    for module, paths in files.items():
        named = re.findall(rf"\b{prefix}::(\w+|\{{[^;]*)", "".join(map(code_of, paths)))
        graph[module] = set(re.findall(r"\w+", " ".join(named))) & set(files) - {module}
    return graph


@pytest.mark.parametrize("crate", ["runtime", "ledger", "heap", "investigation", "probe"])
def test_no_module_imports_one_that_imports_it(crate):
    graph = imports(ROOT / "crates" / crate / "src", "crate")
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("crate", ABOVE_THE_RUNTIME)
def test_only_the_runtime_is_unsafe(crate):
    sources = list((ROOT / "crates" / crate / "src").rglob("*.rs"))
    assert sources
    assert [path.name for path in sources if "unsafe" in code_of(path)] == []


@pytest.mark.parametrize("crate", ["runtime", "inject"])
def test_only_one_module_knows_the_processor(crate):
    folder = ROOT / "crates" / crate / "src"
    knowing = [path for path in folder.rglob("*.rs") if re.search(r"asm!|x86_64|aarch64", code_of(path), re.I)]
    assert {path.parent for path in knowing} == {folder / "arch"}
