"""What the probe says of itself: in `LEAKLINE_LOG`, and on stderr when it has to stop."""

from harness import LEAKLINE, PLAIN_LEAK, TRAINING


def logged(project, *parts):
    result = project.run(*parts, env={"LEAKLINE_LOG": "probe.log"})
    assert result.status == 0, result.stderr
    return (project.folder / "probe.log").read_text()


def test_the_log_tells_of_hooks_and_censuses_even_after_a_change_of_folder(project):
    log = logged(project, "import os; os.chdir('/')", PLAIN_LEAK)
    assert "functions in libc.so" in log
    assert "a census of" in log


def test_the_log_names_an_accessor_that_torch_lacks(project):
    leak = "kept = []\nfor step in range(20):\n    kept.append(train_step()[0].detach())"
    assert "this PyTorch has no `StorageBase`" in logged(project, TRAINING, "del torch._C.StorageBase\n", leak)


def test_the_log_says_why_an_investigation_was_cut_short(project):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NPROC, (100, 100))"
    assert "cut short: the system refused to make a copy" in logged(project, limit, PLAIN_LEAK)


def test_a_log_that_cannot_be_written_costs_nothing(project):
    result = project.run(PLAIN_LEAK, env={"LEAKLINE_LOG": "no/such/folder"})
    assert (result.status, result.top["holder"]) == (0, "kept")


def test_a_file_that_took_the_place_of_stderr_gets_no_message(project):
    program = """
    import os, shutil
    os.close(2)
    with open("results.csv", "w") as results:
        assert results.fileno() == 2
        kept = []
        for step in range(5):
            if step == 2:
                shutil.rmtree(".leakline")
            kept.append(bytearray(500_000))
            print(step, file=results, flush=True)
    """
    project.write(program)
    result = project.finish(project.start([*LEAKLINE, "run", "train.py"], env={"LEAKLINE_LOG": "probe.log"}))
    assert result.status == 0
    assert "recording has stopped" in (project.folder / "probe.log").read_text()
    assert (project.folder / "results.csv").read_text() == "0\n1\n2\n3\n4\n"
