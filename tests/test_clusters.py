"""What leakline does for Ray and Slurm, on stand-ins. `make test-clusters` has the real ones."""

import contextlib

import pytest
from cgroups import limited_to
from harness import LEAKLINE, PLAIN_LEAK, assert_finding

RAY = "site-packages/ray/_private"
WORKER = f"{RAY}/workers/default_worker.py"

# The few variables of Ray's that the probe reads.
STATE = """
    class Core:
        def get_actor_name(self):
            return b"busy"

    class ActorID:
        pass

    class Worker:
        def __init__(self):
            self.actors, self.core_worker = {}, Core()

    global_worker = Worker()
"""

# As in Ray, native code makes the calls, and the worker is killed in the end.
WORKER_SCRIPT = """
    import collections, os, signal, sys
    sys.path[:0] = ["site-packages", os.getcwd()]
    from ray._private.worker import ActorID, global_worker as worker
    import work

    def execute(key):
        bytearray(100_000)
        call(key)

    if sys.argv[1] == "task":
        call = work.featurize
    else:
        actor = ActorID()
        worker.actors[actor] = work.Embedder(keeps=sys.argv[1] != "sound")
        call = lambda key: worker.actors[actor].embed()
    if sys.argv[1] == "rank":
        os.environ.update(RANK="3", WORLD_SIZE="4")
    collections.deque(map(execute, range(60)), maxlen=0)
    os.kill(os.getpid(), signal.SIGKILL)
"""

WORK = """
    cache = {}

    def featurize(key):
        cache[key] = bytearray(200_000)

    class Embedder:
        def __init__(self, keeps):
            self.keeps, self.history = keeps, []

        def embed(self):
            output = bytearray(200_000)
            if self.keeps:
                self.history.append(output)
"""

# A shell stands for the raylet, which is no Python process.
DRIVER = f"""
    import os, sys
    sys.path.insert(0, "site-packages")
    from ray._private.worker import global_worker

    global_worker.listener_thread = object()
    for kind in sys.argv[1:]:
        os.system(f"{{sys.executable}} {{os.path.abspath('{WORKER}')}} {{kind}}; true")
"""


@pytest.fixture
def on_ray(project):
    project.write(STATE, name=f"{RAY}/worker.py")
    project.write(name="site-packages/ray/__init__.py")
    project.write(WORKER_SCRIPT, name=WORKER)
    project.write(WORK, name="work.py")
    project.write(DRIVER)
    return project


def test_an_actor_is_named_and_is_self_to_its_holder(on_ray):
    result = on_ray.leakline("run", "train.py", "actor", env={"SLURM_PROCID": "1", "SLURM_NTASKS": "2"})
    assert_finding(result.top, holder="self.history", line="self.history.append", rate=200_000)
    assert (result.top["process"], result.top["ranks"]) == ("Ray actor `Embedder` named `busy`", [])


def test_workers_share_a_tasks_calls_so_their_rates_do_not_add_up(on_ray):
    result = on_ray.leakline("run", "train.py", "task", "task")
    assert_finding(result.top, holder="work.cache", line="cache[key] =", rate=200_000)
    assert (result.top["process"], result.top["per"]["unit"]) == ("Ray task `featurize`, in 2 processes", "call")


def test_a_rank_that_a_worker_is_given_after_its_start_is_known(on_ray):
    assert on_ray.leakline("run", "train.py", "rank").top["ranks"] == [3]


def test_a_sound_worker_that_is_killed_in_the_end_is_healthy_and_is_not_stopped(on_ray):
    result = on_ray.leakline("run", "--steps", "20", "train.py", "sound")
    result.assert_healthy()
    assert result.report["ending"] is None
    assert result.report["steps"] > 40


def test_a_driver_whose_workers_are_not_followed_is_not_healthy(on_ray):
    result = on_ray.run(DRIVER, "for step in range(40):\n    bytearray(200_000)")
    assert result.report["verdict"] == "inconclusive"
    assert "runtime_env" in result.report["notes"][0]["text"]


def test_a_block_that_is_watched_in_a_driver_is_judged_by_itself(on_ray):
    watching = """
        import leakline
        with leakline.watch() as watch:
            for step in range(40):
                bytearray(200_000)
        print(watch.report.verdict)
    """
    on_ray.write(DRIVER, watching)
    assert on_ray.bare().stdout == "healthy\n"


MODEL = """
    import leakline
    for step in range(20):
        leakline.step()
"""


def test_an_actor_with_no_model_is_set_up_only_if_it_is_done_before_the_model_begins(on_ray):
    on_ray.write(MODEL, DRIVER)
    assert_finding(on_ray.leakline("run", "train.py", "actor").top, holder="self.history", line="self.history.append")
    on_ray.write(DRIVER, MODEL)
    on_ray.leakline("run", "train.py", "actor").assert_healthy()


def test_rays_own_processes_run_without_the_probe(project):
    monitor = project.write("import sys; print('leakline' in sys.modules)", name=f"{RAY}/log_monitor.py")
    assert project.leakline("run", monitor).stdout == "False\n"


def start_task(project, rank, *command, around=list):
    place = {"SLURM_PROCID": str(rank), "SLURM_NTASKS": "2"}
    return project.start(around([*LEAKLINE, "run", *command]), env=place)


def test_launchers_that_give_out_ranks_in_another_order_than_slurms_are_one_job(project):
    project.write(PLAIN_LEAK)
    launcher = """
        import os, subprocess, sys
        subprocess.run([sys.executable, "train.py"], env=os.environ | {"RANK": sys.argv[1], "WORLD_SIZE": "2"})
    """
    project.write(launcher, name="launch.py")
    for task, rank in [(0, "1"), (1, "0")]:
        project.finish(start_task(project, task, "launch.py", rank))
    assert project.leakline("report").top["ranks"] == [0, 1]


FILLING = """
    import os, signal
    kept = []
    for step in range({steps}):
        kept.append(b"x" * 4_000_000)
"""


@pytest.fixture
def cgroup():
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(limited_to(400 << 20))
        except OSError as error:
            pytest.skip(f"no memory cgroup can be made here: {error}")
        yield group


def test_the_task_that_the_kernel_killed_is_named_before_the_others_errors(cgroup, project):
    project.write(FILLING.format(steps=1000))
    project.write("for step in range(200):\n    bytearray(200_000)\nraise ConnectionResetError", name="peer.py")
    project.finish(start_task(project, 1, "train.py", around=cgroup.around))
    project.finish(start_task(project, 0, "peer.py"))
    result = project.leakline("report")
    assert result.report["ending"].startswith("rank 1 was killed by the kernel for lack of memory")
    assert_finding(result.top, holder="kept", line="kept.append", rate=4_000_000)


def test_a_job_that_is_killed_whole_near_its_limit_is_told_how_near(cgroup, project):
    project.write(FILLING.format(steps=96), "os.killpg(0, signal.SIGKILL)")
    project.finish(start_task(project, 0, "train.py", around=cgroup.around))
    result = project.leakline("report")
    assert "% of its cgroup's 400 MiB" in result.report["ending"]
    assert_finding(result.top, holder="kept", line="kept.append", rate=4_000_000)
