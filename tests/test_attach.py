"""`leakline attach` finds in a running job what `run` would have found."""

import glob
import os
import re
import shutil
import subprocess
import sys

import pytest
from attaching import PLAIN_JOB, assert_ends_well, attach_until, await_words, start_job
from gpu import ON_GPU
from harness import LEAKLINE, OUTPUT_BYTES, TRAINING, assert_finding, wait_until
from terminal import Terminal
from test_processes import free_port


def other_python(minor):
    """One in which leakline is not installed."""
    found = [shutil.which(f"python3.{minor}")]
    found += glob.glob(os.path.expanduser(f"~/.pyenv/versions/3.{minor}.*/bin/python"))
    for python in filter(None, found):
        if subprocess.run([python, "-c", "pass"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"there is no Python 3.{minor}")


def test_it_ends_when_it_is_sure_and_can_be_done_again(project):
    job = start_job(
        project,
        TRAINING,
        """
        history = [torch.ones(256, 64) for _ in range(500)]
        for step in steps():
            output, loss = train_step()
            history.append(output.detach())
        """,
    )
    for result in [
        project.leakline("attach", "--seconds", "1000", "--metrics", "job.prom", str(job.pid)),
        attach_until(project, job.pid, "see train.py"),
    ]:
        assert_finding(result.top, holder="history", line="history.append", rate=OUTPUT_BYTES)
        assert result.top["proven_bytes"] > 500 * OUTPUT_BYTES
        assert (result.status, len(result.report["findings"]), result.report["ending"]) == (0, 1, None)
    assert 'verdict="leak"} 1' in (project.folder / "job.prom").read_text()
    assert project.leakline("report").report == result.report
    assert_ends_well(project, job)


@pytest.mark.parametrize("minor", range(10, 16))
def test_leakline_need_not_be_installed_in_the_jobs_python(project, minor):
    job = start_job(project, PLAIN_JOB, command=[other_python(minor), "-I", "-S", "train.py"])
    result = attach_until(project, job.pid, "see train.py")
    assert_finding(result.top, holder="kept", line="kept.append", rate=200_000)
    assert result.report["versions"]["python"].startswith(f"3.{minor}.")
    assert_ends_well(project, job)


WORKERS = """
    import torch

    class Samples(torch.utils.data.Dataset):
        def __init__(self):
            self.cache = {}

        def __len__(self):
            return 1_000_000

        def __getitem__(self, index):
            self.cache[index] = sample = torch.ones(10_000)
            return sample[:8].clone()

    if __name__ == "__main__":
        model = torch.nn.Linear(8, 1)
        loader = torch.utils.data.DataLoader(Samples(), 4, num_workers=2, multiprocessing_context=sys.argv[1])
        for step, batch in zip(steps(warm_up=50), loader):
            model(batch).sum().backward()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_leak_in_the_workers_of_a_training_loop(project, method):
    job = start_job(project, WORKERS, command=[sys.executable, "train.py", method])
    result = attach_until(project, job.pid, "in 2 DataLoader workers", "see train.py")
    assert_finding(result.top, holder=".cache", line="self.cache[", rate=4 * 40_000)
    assert (len(result.report["findings"]), result.top["process"]) == (1, "2 DataLoader workers")
    assert result.top["proven_bytes"] > 0
    assert_ends_well(project, job)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_that_starts_meanwhile_is_brought_in(project, method):
    program = """
        import multiprocessing, time

        def work(stop):
            kept = []
            while not stop.wait(0.01):
                kept.append(bytearray(200_000))

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            stop = context.Event()
            print("under way", flush=True)
            sys.stdin.readline()
            child = context.Process(target=work, args=[stop])
            child.start()
            sys.stdin.read()
            stop.set()
            child.join()
    """
    job = start_job(project, program, command=[sys.executable, "train.py", method])
    attaching = project.start_leakline("attach", "--seconds", "200", str(job.pid))
    await_words(attaching, "attached to")
    print(file=job.stdin, flush=True)
    await_words(attaching, "see train.py")
    attaching.terminate()
    assert_finding(project.finish(attaching).top, holder="kept", line="kept.append", rate=200_000)
    assert_ends_well(project, job)


def test_a_threaded_server_whose_main_thread_sleeps(project):
    job = start_job(
        project,
        TRAINING,
        """
        import http.client, http.server, threading

        answers = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                with torch.no_grad():
                    answers.append(model(torch.randn(256, 64)))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        serving = threading.Thread(target=server.serve_forever, daemon=True)
        serving.start()
        print("under way", server.server_port, sep="\\n", flush=True)
        sys.stdin.read()
        """,
    )
    client = f"""
        import http.client, time
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", {job.stdout.readline().strip()})
            connection.request("GET", "/")
            assert connection.getresponse().status == 204
            time.sleep(0.01)
    """
    asking = project.start([sys.executable, project.write(client, name="client.py")])
    result = attach_until(project, job.pid, "see train.py")
    assert_finding(result.top, holder="answers", line="answers.append", rate=OUTPUT_BYTES)
    assert result.top["proven_bytes"] > 0 and asking.poll() is None
    asking.kill()
    assert project.finish(job).status == 0


def test_a_process_that_sleeps_gives_its_largest_holders_and_no_verdict(project):
    job = start_job(
        project,
        TRAINING,
        """
        samples = {index: torch.ones(250_000) for index in range(40)}
        print("under way", flush=True)
        print(repr(sys.stdin.read()))
        """,
    )
    result = attach_until(project, job.pid, "largest now: 38 MiB in samples")
    largest = result.report["largest_holders"][0]
    assert (largest["path"], largest["bytes"] // 1_000_000) == ("samples", 40)
    assert (result.report["verdict"], result.report["steps"]) == ("inconclusive", 0)
    assert re.search(r"largest: +38 MiB +samples", result.stdout), result.stdout
    for form in (["--format", "markdown"], ["--html", "/dev/stdout"]):
        assert re.search("`samples`|<code>samples</code>", project.leakline("report", *form).stdout)
    assert_ends_well(project, job, "''\n")


RANKS = """
    import os
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    with open(f"rank{dist.get_rank()}", "w") as file:
        file.write(str(os.getpid()))
    dist.barrier()
    kept = []
    ends = torch.zeros(1)
    for step in range(1_000_000):
        output, _ = train_step()
        if dist.get_rank() == 1:
            kept.append(output.detach())
        elif step == 3:
            print("under way", flush=True)
        dist.all_reduce(ends.fill_(bool(select.select([sys.stdin], [], [], 0.01)[0])))
        if ends:
            break
    dist.destroy_process_group()
"""


def test_one_rank_of_two_and_then_both_by_their_launcher(project):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", free_port()]
    job = start_job(project, TRAINING, RANKS, command=[*torchrun, "--nproc-per-node=2", "train.py"])
    for pid, processes in [((project.folder / "rank1").read_text(), "1 Python process"), (job.pid, "3 Python")]:
        result = attach_until(project, pid, f"attached to {processes}", "see train.py")
        assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
        assert (len(result.report["findings"]), result.top["ranks"]) == (1, [1])
    assert project.finish(job).status == 0


@pytest.mark.parametrize(
    "item", ["output.detach()", "output.detach().numpy().copy()", "[float(number) for number in range(2000)]"]
)
def test_a_buffer_that_was_full_before_is_no_leak(project, item):
    job = start_job(
        project,
        TRAINING,
        f"""
        def sample():
            output, loss = train_step()
            return {item}

        ring = [sample() for _ in range(1500)]
        for step in steps(warm_up=0):
            ring[step % len(ring)] = sample()
        """,
    )
    attaching = project.start_leakline("attach", "--seconds", "200", str(job.pid))
    await_words(attaching, "attached to")
    wait_until(lambda: project.leakline("report").report["steps"] > 300)
    attaching.terminate()
    project.finish(attaching).assert_healthy()
    assert_ends_well(project, job)


EPOCH_IN_A_LOOP = """
    for epoch in range(1):
        outputs, count = [], 0
        for step in steps():
            outputs.append(bytearray(2_000_000))
"""
EPOCH_IN_A_CALL = """
    def train():
        outputs = []
        for step in steps():
            outputs.append(bytearray(2_000_000))

    for epoch in range(1):
        train()
"""


@pytest.mark.parametrize("program", [EPOCH_IN_A_LOOP, EPOCH_IN_A_CALL], ids=["loop", "call"])
def test_a_list_that_each_epoch_starts_afresh_is_undecided(project, program):
    job = start_job(project, program)
    report = attach_until(project, job.pid, "starts it afresh").report
    lines = (project.folder / "train.py").read_text().splitlines()
    [renewing] = [number for number, line in enumerate(lines, 1) if "= []" in line]
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert f"1.9 MiB per step, and train.py:{renewing} starts it afresh" in report["notes"][0]["text"]


def test_a_list_of_a_function_that_is_called_once_is_a_leak(project):
    job = start_job(project, EPOCH_IN_A_CALL.replace("for epoch in range(1)", "if True"))
    assert_finding(attach_until(project, job.pid, "held by", "see ").top, holder="outputs", line="outputs.append")


def test_a_process_that_becomes_another_program_is_entered_again(project):
    restarting = """
        import os
        kept = []
        for step in steps():
            if sys.argv[1:]:
                kept.append(bytearray(200_000))
            elif os.path.exists("restart"):
                os.execv(sys.executable, [sys.executable, "train.py", "again"])
    """
    job = start_job(project, restarting)
    attaching = project.start_leakline("attach", "--seconds", "200", str(job.pid))
    await_words(attaching, "healthy so far")
    (project.folder / "restart").touch()
    assert_finding(project.finish(attaching).top, holder="kept", line="kept.append", rate=200_000)


def test_a_leak_on_a_device_is_told_from_a_ring_that_was_full_before(on_gpu):
    job = start_job(
        on_gpu,
        ON_GPU,
        """
        import collections
        ring, kept = collections.deque((torch.empty(1 << 18) for _ in range(300)), maxlen=300), []
        for step in steps():
            ring.append(torch.empty(1 << 18))
            kept.append(torch.empty(1 << 16))
        """,
    )
    [finding] = on_gpu.leakline("attach", "--seconds", "200", str(job.pid)).report["findings"]
    assert_finding(finding, holder="kept", line="kept.append", rate=4 << 16)
    assert (finding["memory"], finding["proven_bytes"] > 0) == ("cuda:0", True)
    assert_ends_well(on_gpu, job)


def test_a_job_that_dies_meanwhile_gets_its_report(project):
    job = start_job(project, PLAIN_JOB)
    attaching = project.start_leakline("attach", "--seconds", "200", str(job.pid))
    await_words(attaching, "see train.py")
    job.kill()
    result = project.finish(attaching)
    assert_finding(result.top, holder="kept", line="kept.append")
    assert result.report["ending"].startswith("the program was killed or crashed at step")


def test_the_terminal_shows_the_largest_holders_and_what_grows(project):
    job = start_job(project, "table = bytes(range(256)) * 400_000", PLAIN_JOB)
    terminal = Terminal(project, [*LEAKLINE, "attach", "--seconds", "200", str(job.pid)])
    assert re.search(r"98 MiB +table", terminal.wait_for("Largest holders", "What grows", "kept.append"))
    terminal.resize(50, 14)
    terminal.wait_for("Largest holders", "kept")
    terminal.type("q")
    assert terminal.finish() == 0
    terminal.assert_restored()
    assert "held by" in terminal.after_view()
    assert_ends_well(project, job)
