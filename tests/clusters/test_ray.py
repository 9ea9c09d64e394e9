"""Real Ray: started by the driver, and running beforehand on three hosts."""

import shutil

import pytest
from harness import assert_finding, wait_until
from manual import PROGRAMS, block, shell

LOCAL_INIT = "ray.init(include_dashboard=False)\n"
BLOCK_BYTES = 256 * 1024


def write_driver(project, program, init=LOCAL_INIT):
    shutil.copy(PROGRAMS / "features.py", project.folder)
    text = (PROGRAMS / program).read_text()
    assert LOCAL_INIT in text
    project.write(text.replace(LOCAL_INIT, init), name="driver.py")


def run_locally(project, program):
    write_driver(project, program)
    ran = shell(project, block("leakline run driver.py"))
    assert (ran.status, ran.stdout.splitlines()[-1]) == (0, "done"), ran.stderr
    result = project.leakline("report")
    assert result.report["ending"] is None
    assert all(finding["process"] in ran.stderr for finding in result.report["findings"])
    return result


def assert_the_busy_actor(result, where=""):
    [finding] = result.report["findings"]
    assert_finding(finding, holder="self.history", line="self.history.append(output)", rate=BLOCK_BYTES)
    assert (finding["holder"], finding["location"]["file"]) == ("self.history", "driver.py")
    assert finding["process"] == "Ray actor `Embedder` named `busy`" + where
    assert finding["proven_bytes"] > BLOCK_BYTES


def assert_rank_one(result):
    [finding] = result.report["findings"]
    assert_finding(finding, holder="outputs", line="outputs.append(output.detach())", rate=BLOCK_BYTES)
    assert finding["ranks"] == [1]
    assert finding["process"].startswith("rank 1 (Ray actor `RayTrainWorker`")


def test_the_actor_that_leaks_is_named(project):
    assert_the_busy_actor(run_locally(project, "actors.py"))


def test_a_task_is_named_and_its_rate_is_for_each_call(project):
    [finding] = run_locally(project, "tasks.py").report["findings"]
    assert_finding(finding, holder="features.cache", line="cache[key] = block", rate=BLOCK_BYTES)
    assert finding["process"].startswith("Ray task `featurize`")
    assert finding["per"]["unit"] == "call"


def test_async_and_threaded_actors_are_judged_beside_a_model(project):
    replay, frames = run_locally(project, "services.py").report["findings"]
    assert_finding(replay, holder="self.episodes", line="self.episodes.append(episode)", rate=BLOCK_BYTES)
    assert_finding(frames, holder="self.by_step", line="self.by_step[step] = frame", rate=BLOCK_BYTES / 2)
    assert (replay["process"], frames["process"]) == ("Ray actor `Replay`", "Ray actor `Frames`")


def test_a_train_worker_is_named_by_its_rank(project):
    assert_rank_one(run_locally(project, "training.py"))


@pytest.mark.parametrize("program", ["actors.py", "tasks.py", "services.py", "training.py"])
def test_a_sound_program_is_healthy(project, program):
    write_driver(project, program)
    result = project.leakline("run", "driver.py", "sound")
    result.assert_healthy()
    assert (result.report["ending"], result.report["notes"]) == (None, [])


@pytest.fixture
def cluster(project):
    """A head that runs no work, and two nodes with names and clocks of their own."""
    shell(project, "ray get-auth-token --generate")
    start_node(project, "head", "--head --include-dashboard false --num-cpus 0", ahead=0)
    start_node(project, "node1", "--address head:6379 --num-cpus 1", ahead=100_000)
    start_node(project, "node2", "--address head:6379 --num-cpus 1", ahead=200_000)
    return project


def start_node(project, name, options, ahead):
    log = project.folder / f"{name}.log"
    start = f"hostname {name}; exec ray start --block --disable-usage-stats --object-store-memory 100000000 {options}"
    with log.open("w") as output:
        command = ["unshare", "--uts", "--time", f"--monotonic={ahead}", "--fork", "sh", "-c", start]
        node = project.start(command, env={"PYTHONUNBUFFERED": "1"}, stdout=output, stderr=output)
    wait_until(lambda: node.poll() is not None or "Ray runtime started" in log.read_text())
    assert node.poll() is None, log.read_text()


def run_on(cluster, program):
    write_driver(cluster, program, "import os\n" + block("runtime_env="))
    ran = shell(cluster, block("/shared/job-18", {"/shared": "shared"}))
    result = cluster.leakline("report", "shared/job-18")
    assert (ran.status, result.report["ending"]) == (0, None), ran.stderr
    assert all(result.top["holder"] in report for report in (ran.stdout, ran.stderr))
    return result


def test_a_running_cluster_is_followed_through_a_runtime_env(cluster):
    result = run_on(cluster, "actors.py")
    host = result.top["process"].rpartition(" ")[2]
    assert host in ("node1", "node2")
    assert_the_busy_actor(result, where=f" on {host}")
    cluster.leakline("run", "-o", "shared/sound", "driver.py", "sound").assert_healthy()
    assert cluster.bare("driver.py").stdout.endswith("done\n")


def test_train_workers_on_two_nodes_make_one_report(cluster):
    result = run_on(cluster, "training.py")
    assert_rank_one(result)
    assert any("node1, node2" in note["text"] for note in result.report["notes"])


def test_a_cluster_that_is_not_followed_is_not_called_healthy(cluster):
    write_driver(cluster, "actors.py", 'ray.init(address="auto")\n')
    report = cluster.leakline("run", "driver.py").report
    assert report["verdict"] == "inconclusive"
    assert "runtime_env" in report["notes"][0]["text"]
