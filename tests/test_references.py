"""No count of references and no lifetime differs because of leakline, even while it traces lines."""

import sys

import pytest
from harness import OUTPUT_BYTES, TRAINING, assert_finding


def as_bare(project, *parts):
    result, bare = project.run(*parts), project.bare()
    assert bare.status == 0, bare.stderr
    assert (result.status, result.stdout) == (0, bare.stdout), result.stderr
    return result


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="NumPy refuses to resize a global in a bare run too")
def test_an_array_that_is_the_holder_can_be_resized_in_place(project):
    program = """
    import numpy as np
    history = np.zeros(0)
    for step in range(1, 50):
        history.resize(step * 100_000)
    print(history.size, isinstance(np.ndarray.resize, type(list.append)))
    """
    assert_finding(as_bare(project, program).top, holder="history", line="history.resize", rate=800_000)


def test_a_local_array_that_is_the_holder_can_be_resized_in_place(project):
    program = """
    import numpy as np
    def main():
        history = np.zeros(0)
        for step in range(1, 50):
            history.resize(step * 100_000)
        print(history.size)
    main()
    """
    assert_finding(as_bare(project, program).top, holder="history", line="history.resize", rate=800_000)


@pytest.mark.parametrize("first_use", [0, 3, 4])
def test_any_array_can_be_resized_while_another_holder_is_traced(project, first_use):
    program = f"""
    def scratch(step):
        import numpy as np
        array = np.zeros(4)
        array.resize(
            step + 10,
        )
        return array.size

    kept, total = [], 0
    for step in range(40):
        total += scratch(step) if step >= {first_use} else 0
        kept.append(bytearray(2_000_000))
    print(total)
    """
    assert_finding(as_bare(project, program).top, holder="kept", line="kept.append")


def test_counts_of_references_are_as_bare(project):
    program = """
    import gc, sys, weakref

    class Log:
        pass

    log, kept, table = Log(), [], {}
    log.text = b""
    for step in range(40):
        print([sys.getrefcount(it) for it in (log, log.__dict__, kept, table)], weakref.getweakrefcount(log))
        print(sys.getrefcount(log.text) if step else 0, len(gc.get_referrers(kept)), gc.callbacks, gc.isenabled())
        kept.append(bytearray(200_000))
        table[step] = bytearray(200_000)
        log.text += bytes(200_000)
    """
    assert as_bare(project, program).report["verdict"] == "leak"


def test_a_holder_that_is_replaced_dies_on_that_very_line(project):
    program = """
    import weakref

    class Buffer(bytearray):
        pass

    value = Buffer()
    for step in range(40):
        earlier = weakref.ref(value)
        value = Buffer(step * 200_000)
        print(earlier() is None)
    """
    assert_finding(as_bare(project, program).top, holder="value", line="value = Buffer(step")


def test_a_buffer_that_is_the_holder_can_be_resized(project):
    program = """
    import array
    numbers, text = array.array("d"), bytearray()
    for step in range(40):
        numbers.frombytes(bytes(200_000))
        text += bytes(400_000)
    print(len(numbers), len(text))
    """
    assert_finding(as_bare(project, program).top, holder="text", line="text += bytes")


def test_tensors_can_be_swapped_and_their_storage_is_not_shared(project):
    program = """
    outputs = torch.zeros(0, 64)
    for step in range(30):
        longer = torch.cat([outputs, train_step()[0].detach()])
        torch.utils.swap_tensors(outputs, longer)
        del longer
        print(outputs._use_count(), torch._C._storage_Use_Count(outputs.untyped_storage()._cdata))
    """
    top = as_bare(project, TRAINING, program).top
    assert top["holder"] == "outputs"
    assert top["bytes_per_step"] == pytest.approx(OUTPUT_BYTES, rel=0.3)


def test_an_object_that_stands_in_for_a_module_is_left_as_it_is(project):
    program = """
    import sys

    class State:
        def __init__(self):
            self.text = b""

    sys.modules["state"] = State()
    for step in range(60):
        sys.modules["state"].text += bytes(100_000)
        others = [{"step": step} for _ in range(100)]
        assert {sys.getrefcount(others[at]) for at in range(100)} == {2}
    """
    result = project.run(program)
    assert (result.status, result.stdout) == (0, ""), result.stderr
    assert "recording has stopped" not in result.stderr
    assert_finding(result.top, holder="text", line="text +=", rate=100_000)
