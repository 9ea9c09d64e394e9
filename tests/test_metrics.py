"""`--metrics`, read with Prometheus's own parser."""

import os
import re
import signal
import sys

import pytest
from harness import PLAIN_LEAK, ROOT, TRAINING, UNTIL_CLOSED, wait_until

parser = pytest.importorskip("prometheus_client.parser")

OPTION = ["--metrics", "job.prom"]


class Metrics:
    def __init__(self, path):
        families = parser.text_string_to_metric_families(path.read_text() if path.exists() else "")
        self.samples = [sample for family in families for sample in family.samples]
        self.names = {sample.name for sample in self.samples}
        verdicts = [it.labels["verdict"] for it in self.samples if it.name == "leakline_verdict" and it.value]
        assert len(verdicts) == bool(self.samples)
        self.verdict = "".join(verdicts)

    def __getitem__(self, name):
        (sample,) = (it for it in self.samples if it.name == f"leakline_{name}")
        return sample


def read(project):
    return Metrics(project.folder / "job.prom")


def wait_for(project, condition):
    return wait_until(lambda: condition(metrics := read(project)) and metrics)


def test_a_leak_is_told_while_the_program_runs_and_again_at_its_end(project):
    work = "kept.append(train_step()[0].detach().repeat(16, 1))"
    job = project.start_run(TRAINING, UNTIL_CLOSED.format(work=work), options=OPTION)
    metrics = wait_for(project, lambda it: it.verdict == "leak")
    assert metrics["watching"].value == 1
    assert metrics["growth_bytes_per_second"].labels == {"name": "job", "memory": "host"}
    # A step keeps 1 MiB, and sleeps for 0.03 s.
    assert 0 < metrics["growth_bytes_per_second"].value < 1.5 * (1 << 20) / 0.03
    assert metrics["time_left_seconds"].value > 0
    assert metrics["updated_timestamp_seconds"].value > 1e9
    assert project.finish(job).status == 0
    final = read(project)
    assert (final.verdict, final["watching"].value, final["finding_info"].labels["holder"]) == ("leak", 0, "kept")
    documented = set(re.findall(r"\bleakline_\w+", (ROOT / "docs/live.md").read_text()))
    assert documented == metrics.names


def test_a_sound_program_has_no_growth_figures_and_the_file_is_readable_whatever_the_umask(project):
    before = os.umask(0o077)
    try:
        job = project.start_run(UNTIL_CLOSED.format(work="batch = bytearray(1 << 20)"), options=OPTION)
    finally:
        os.umask(before)
    assert wait_for(project, lambda it: it.verdict == "healthy")["watching"].value == 1
    with open(project.folder / "job.prom") as opened_before:
        project.finish(job)
        assert 'leakline_watching{name="job"} 1' in opened_before.read()
    assert read(project).names == {"leakline_verdict", "leakline_watching", "leakline_updated_timestamp_seconds"}
    assert (project.folder / "job.prom").stat().st_mode & 0o777 == 0o644
    assert sorted(os.listdir(project.folder)) == [".leakline", "job.prom", "train.py"]


def test_growth_that_is_not_yet_certain_raises_no_alarm(project):
    job = project.start_run(PLAIN_LEAK, "print(flush=True)\ninput()\n")
    live = project.start_leakline("live", *OPTION)
    wait_until(lambda: "possible leak" in live.stderr.readline())
    live.send_signal(signal.SIGINT)
    assert project.finish(live).report["verdict"] == "leak"
    assert read(project).verdict == "inconclusive"
    assert "leakline_growth_bytes_per_second" not in read(project).names
    project.finish(job, "\n")
    project.leakline("live", *OPTION)
    assert read(project).verdict == "leak"


def test_watch_writes_them_too(project):
    project.write(UNTIL_CLOSED.format(work="kept.append(b'x' * (1 << 20))"))
    job = project.start([sys.executable, "train.py"])
    job.stdout.readline()
    project.leakline("watch", *OPTION, "--seconds", "4", str(job.pid))
    metrics = read(project)
    assert (metrics.verdict, metrics["watching"].value) == ("leak", 0)
    assert metrics["growth_bytes_per_second"].value > 0
    assert metrics["time_left_seconds"].value > 0


def test_labels_are_escaped_and_a_link_is_kept(project):
    name = 'a"b\\c\n.py'
    project.write(PLAIN_LEAK, name=name)
    (project.folder / "job.prom").symlink_to("target.prom")
    project.leakline("run", *OPTION, name)
    assert read(project)["finding_info"].labels["location"] == 'a"b\\c\\n.py:4'
    assert (project.folder / "job.prom").is_symlink()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("train.py", "inputs"),
        ("empty.py", "a source file"),
        ("other.prom", "not a file of leakline's metrics"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
        ("report.json", "both name"),
        ("missing/job.prom", "No such file"),
    ],
)
def test_a_file_that_must_not_or_cannot_be_written_is_refused_before_the_program_starts(project, path, cause):
    project.write("", name="empty.py")
    other = project.write("up 1\n", name="other.prom")
    os.mkfifo(project.folder / "fifo")
    result = project.run("print('started')", options=["--metrics", path])
    assert (result.status, result.stdout, other.read_text()) == (2, "", "up 1\n")
    assert cause in result.stderr


def test_a_failure_to_write_is_said_once_and_changes_nothing_else(project):
    (project.folder / "gone").mkdir()
    job = project.start_run(
        "import os\nos.rename('gone', 'elsewhere')\n",
        UNTIL_CLOSED.format(work="batch = bytearray(1 << 20)"),
        options=["--metrics", "gone/job.prom"],
    )
    wait_until(lambda: "cannot write" in job.stderr.readline())
    result = project.finish(job)
    assert result.status == 0
    assert "cannot write" not in result.stderr


def test_what_something_else_writes_there_is_left_alone(project):
    job = project.start_run("print(flush=True)\ninput()\n", options=OPTION)
    wait_for(project, lambda it: it.verdict)
    project.write("results", name="job.prom")
    assert "left as it is" in project.finish(job, "\n").stderr
    assert (project.folder / "job.prom").read_text() == "results"
