"""Memory that is held for nothing at the peak."""

import pytest
from peaks import MODEL, OUTPUT, assert_figures_agree, remedies

HELD = {
    "leftover": (
        """
        def evaluate():
            for step in range(6):
                with torch.no_grad():
                    out = model(torch.randn(2048, 128))
                print(out.argmax().item() >= 0)
        evaluate()
        """,
        "evaluate() -> out",
        "out = model(",
        "+        del out",
    ),
    "leftover graph": (
        """
        for step in range(6):
            loss = model(torch.randn(2048, 128)).mean()
            total = loss.item()
        """,
        "loss",
        "loss = model(",
        "+    del loss",
    ),
    "leftover through the backward pass": (
        """
        for step in range(6):
            out = model(torch.randn(2048, 128))
            loss = nn.functional.cross_entropy(out, torch.randint(2048, (2048,)))
            loss.backward()
        """,
        "out",
        "out = model(",
        "+    del out",
    ),
    "leftover in two shapes": (
        """
        for step in range(6):
            out = model(torch.randn(8, 256, 128))
            flat = out.flatten(0, 1)
            loss = nn.functional.cross_entropy(flat, torch.randint(2048, (2048,)))
            loss.backward()
        """,
        "out",
        "out = model(",
        "+    del out, flat",
    ),
    "view": (
        """
        few = torch.ones(4096, 4096)[:16]
        for step in range(6):
            model(few[:, :128]).mean().backward()
        """,
        "few",
        "few = torch.ones",
        "[:16].clone()",
    ),
    "chain": (
        """
        level = 0.0
        for step in range(70):
            if step % 20 == 0:
                level = 0.0
            out = model.head(torch.randn(512, 128))
            level = 0.9 * level + out.square().mean()
            out.mean().backward()
            del out
        """,
        "level",
        "level = 0.9 *",
        ".detach()",
    ),
}


@pytest.mark.parametrize("case", HELD)
def test_memory_that_is_held_for_nothing_has_a_holder_a_proof_and_a_patch_that_saves_it(project, case):
    program, holder, line, edit = HELD[case]
    result = project.run(MODEL, program)
    result.assert_healthy()
    assert_figures_agree(result.report)
    held, remedy = result.report["at_peak"]["held_for_nothing"][0], remedies(result.report)["release"]
    assert (held["holder"], held["location"]) == (holder, remedy["location"])
    assert line in held["location"]["source"]
    assert held["proven_bytes"] >= OUTPUT
    assert any(note["location"] == held["location"] for note in result.report["notes"])
    assert edit in held["patch"]
    assert project.leakline("fix", "--write").status == 0
    after = project.leakline("run", "train.py")
    assert (after.status, after.stdout) == (0, result.stdout)
    saved = result.report["at_peak"]["tensor_bytes"] - after.report["at_peak"]["tensor_bytes"]
    assert remedy["saves_bytes"] == pytest.approx(saved, rel=0.15)
    assert "release" not in remedies(after.report)


def test_what_the_next_step_reads_a_data_set_and_a_slice_of_what_is_needed_are_not_held_for_nothing(project):
    program = """
        data, spare = torch.randn(8, 2048, 128), torch.randn(8, 2048, 128)
        state, few = torch.zeros(2048, 2048), torch.ones(4096, 4096)[:16]
        whole = few._base
        with torch.no_grad():
            for step in range(8):
                state = model(data[step]) + state
    """
    report = project.run(MODEL, program).report
    assert (report["at_peak"]["held_for_nothing"], "release" in remedies(report)) == ([], False)


def test_a_list_that_is_emptied_each_epoch_gets_a_note_where_it_makes_the_peak(project):
    program = """
        for epoch in range(4):
            outputs = []
            for step in range(15):
                outputs.append(model.head(torch.randn(256, 128)).detach())
    """
    result = project.run(MODEL, program)
    result.assert_healthy()
    (note,) = (it for it in result.report["notes"] if "`outputs`" in it["text"])
    assert "outputs.append(" in note["location"]["source"]
