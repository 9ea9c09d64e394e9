"""Real Slurm, with two nodes on one host and a memory limit on each step."""

import shutil
from pathlib import Path

import pytest
from harness import assert_finding, wait_until
from manual import PROGRAMS, block, shell

pytestmark = pytest.mark.skipif(not Path("/sys/fs/cgroup/memory").is_dir(), reason="Slurm is set up for cgroup v1")

NO_GPUS = {"--gpus-per-node 8 --mem 64G": "--mem 1500M"}
STEP_BYTES = 4 << 20


@pytest.fixture
def slurm(project, tmp_path):
    for node in ("node1", "node2"):
        (tmp_path / node).mkdir()
    for name in ("slurm.conf", "cgroup.conf"):
        (tmp_path / name).write_text((Path(__file__).parent / name).read_text().replace("FOLDER", str(tmp_path)))
    project.environment["SLURM_CONF"] = str(tmp_path / "slurm.conf")
    for daemon in ("slurmctld -D", "slurmd -D -N node1", "slurmd -D -N node2"):
        project.start(["sh", "-c", f"exec {daemon} > /dev/null 2>&1"])
    wait_until(lambda: shell(project, "sinfo --noheader --states idle --format %D").stdout == "2\n")
    shutil.copy(PROGRAMS / "ranks.py", project.folder / "train.py")
    yield project
    shell(project, "scancel --partition all")
    wait_for_the_end(project)


def submit(slurm, script):
    slurm.write(script, name="job.sh")
    submitted = shell(slurm, "sbatch --parsable job.sh")
    assert submitted.status == 0, submitted.stderr
    return submitted.stdout.strip()


def wait_for_the_end(slurm):
    wait_until(lambda: shell(slurm, "squeue --noheader").stdout == "")


def a_task_for_each_rank():
    return block("--ntasks-per-node 8", NO_GPUS | {"--ntasks-per-node 8": "--ntasks-per-node 2"})


def report_on(slurm, job):
    result = slurm.leakline("report", f"recordings/{job}")
    [finding] = result.report["findings"]
    assert_finding(finding, holder="outputs", line="outputs.append(output.detach())", rate=STEP_BYTES)
    assert finding["ranks"] == [1]
    return result


def assert_killed_for_memory(slurm, script, ranks):
    job = submit(slurm, script)
    wait_for_the_end(slurm)
    log = (slurm.folder / f"slurm-{job}.out").read_text()
    assert "oom-kill" in log
    result = report_on(slurm, job)
    assert result.report["ending"].startswith("rank 1 was killed by the kernel for lack of memory"), log
    assert result.top["forecast"]["limit_bytes"] == 1500 << 20
    assert {timeline["rank"] for timeline in result.report["timelines"]} == set(range(ranks))
    assert log.endswith(result.stdout)


def test_a_task_that_is_killed_for_its_memory_has_its_holder_and_line(slurm):
    assert_killed_for_memory(slurm, a_task_for_each_rank(), ranks=4)


def test_so_has_a_rank_under_torchrun(slurm):
    script = block("--rdzv-backend c10d", NO_GPUS | {"--nproc-per-node 8": "--nproc-per-node 1"})
    assert_killed_for_memory(slurm, script, ranks=2)


def test_the_evidence_survives_when_slurm_kills_leakline_too(slurm):
    (slurm.folder / "pause").touch()
    job = submit(slurm, a_task_for_each_rank())
    wait_until((slurm.folder / "paused").exists)
    shell(slurm, f"scancel --signal KILL {job}.0")
    wait_for_the_end(slurm)
    assert "killed along with leakline" in report_on(slurm, job).report["ending"]
