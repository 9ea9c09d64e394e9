"""The peak's parts and the remedies' savings, against PyTorch's own count. benchmarks/peak.py has every combination."""

import peak
import pytest

pytest.importorskip("transformers")
pytest.importorskip("torchvision")


def assert_rows_hold(project, *options, names, remedies=True):
    rows = list(peak.compare(list(options), project.environment, remedies=remedies))
    assert {row.what for row in rows} >= set(names)
    assert [row for row in rows if not row.holds] == []


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("model", peak.MODELS)
def test_the_parts_are_those_of_memtracker(project, model, optimizer):
    assert_rows_hold(project, model, optimizer, names=[*peak.PARTS, "all tensors"], remedies=False)


def test_each_remedy_saves_what_it_says(project):
    assert_rows_hold(project, "gpt2", "adamw", names=["half-batch", "checkpointing", "mixed-precision", "optimizer"])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["t5", "sgd"], ["half-batch", "checkpointing", "mixed-precision"]),
        (["unet", "evaluate"], ["half-batch", "no-grad"]),
    ],
)
def test_each_remedy_saves_what_it_says_on_a_device(on_gpu, options, names):
    assert_rows_hold(on_gpu, *options, "--device", "cuda", names=["all tensors", *names])
