"""Under `leakline run`, the program starts in the state that it would have had alone, however odd or tight."""

import fcntl
import glob
import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from harness import LEAKLINE, PLAIN_LEAK, read_soon

# Not Python, which changes some of this as it starts.
SHOW_STATE = ["grep", "-h", "-E", "^(Sig[BI]|Umask|Max)", "/proc/self/status", "/proc/self/limits"]
ODD = os.fsdecode(b"caf\xe9 \xff\xfe")


def both(project, command, **options):
    """The results of `command` alone, and under leakline."""
    bare = project.finish(project.start(command, **options))
    return bare, project.leakline("run", "--", *command, **options)


def ignore_and_block():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD, signal.SIGTTOU, signal.SIGSEGV, signal.SIGRTMIN):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD, signal.SIGPIPE, signal.SIGRTMAX])


def restrict():
    os.umask(0o027)
    resource.setrlimit(resource.RLIMIT_NOFILE, (50, 60))
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 2 << 20))


@pytest.mark.parametrize("prepare", [os.getpid, ignore_and_block, restrict], ids=["as usual", "signals", "limits"])
def test_signals_umask_and_limits_are_as_bare(project, prepare):
    bare, result = both(project, SHOW_STATE, preexec_fn=prepare)
    assert "SigIgn" in bare.stdout
    assert (result.status, result.stdout) == (0, bare.stdout)


def test_with_sigchld_ignored_there_is_a_status_and_a_report(project):
    result = project.run(PLAIN_LEAK, "raise SystemExit(7)", preexec_fn=ignore_and_block)
    assert (result.status, result.top["holder"]) == (7, "kept")


def test_a_running_timer_is_the_programs(project):
    program = "import signal; print(signal.getitimer(signal.ITIMER_REAL)[1])"
    result = project.run(program, preexec_fn=lambda: signal.setitimer(signal.ITIMER_REAL, 9000, 77))
    assert result.stdout == "77.0\n"


@pytest.mark.parametrize("redirections", ["", "7<train.py 9>log", "<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_the_open_descriptors_are_as_bare(project, redirections):
    project.write("""
        import os
        numbers = [number for number in range(64) if os.path.exists(f"/proc/self/fd/{number}")]
        with open("seen", "a") as file:
            print(numbers, file=file)
    """)
    for command in ([sys.executable], [*LEAKLINE, "run"]):
        shell = ["sh", "-c", f'exec "$@" train.py {redirections}', "sh", *command]
        assert project.finish(project.start(shell)).status == 0
    bare, seen = (project.folder / "seen").read_text().splitlines()
    assert seen == bare
    assert "damaged" not in project.leakline("report").stdout


@pytest.mark.parametrize("locale", [{}, {"LANG": "C"}, {"LC_ALL": "C"}, {"LC_CTYPE": "POSIX"}, {"LANG": "C.UTF-8"}])
def test_the_locale_and_the_environment_are_as_bare(project, locale):
    project.environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    project.write("""
        import os, sys
        started_with = open("/proc/self/environ", "rb").read().split(b"\\0")
        print(sys.flags, sys.stdout.encoding, sys.stdout.errors, os.environ.get("LC_CTYPE"))
        print(sorted(it for it in started_with if not it.startswith((b"PYTHONPATH=", b"LEAKLINE_SETTINGS="))))
    """)
    bare, result = both(project, [sys.executable, "train.py"], env=locale | {"ODD": ODD, "EMPTY": ""})
    assert (result.status, result.stdout) == (0, bare.stdout)


def test_leakline_loads_next_to_nothing_into_the_program(project):
    project.write("import sys; print(*sys.modules)")
    bare, result = both(project, [sys.executable, "train.py"])
    loaded = {name.partition(".")[0] for name in set(result.stdout.split()) - set(bare.stdout.split())}
    assert loaded <= {"leakline", "sitecustomize", "opcode", "_opcode", "_opcode_metadata", *sys.builtin_module_names}


def test_what_the_program_closes_is_closed_for_the_other_end(project):
    project.write("""
        import os, sys
        os.write(1, b"all of it")
        for number in (1, *map(int, sys.argv[1:])):
            os.close(number)
        sys.stdin.read()
        os._exit(5)
    """)
    reading, writing = os.pipe()
    with open(project.folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        passed = [writing, lock.fileno()]
        process = project.start_leakline("run", "train.py", *map(str, passed), pass_fds=passed)
    os.close(writing)
    with open(reading) as pipe:
        assert [read_soon(process.stdout), read_soon(process.stdout), read_soon(pipe)] == ["all of it", "", ""]
    assert project.finish(project.start(["flock", "lock", "true"])).status == 0
    assert process.poll() is None
    assert project.finish(process).status == 5


def as_another_user():
    """Root is exempt from the limit on processes. It keeps only its right to reach files."""
    if os.getuid() != 0:
        return []
    user, right = str(200_000 + os.getpid()), "+dac_override"
    prefix = ["setpriv", "--reuid", user, "--inh-caps", right, "--ambient-caps", right]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("root cannot become another user here")
    return prefix


@pytest.mark.parametrize(
    "limit",
    [
        *(f"--nproc={count}" for count in (1, 2, 3, 4, 5)),
        *(f"--nofile={count}" for count in (5, 6, 7, 8, 10)),
        *(f"--fsize={size}" for size in (0, 5, 100, 3000)),
        *(f"--as={size << 20}" for size in (150, 300, 500)),
    ],
)
def test_under_a_tight_limit_the_program_has_its_own_output_and_status(project, limit):
    project.write(PLAIN_LEAK, "print('ran'); raise SystemExit(7)")
    prefix = [*(as_another_user() if "nproc" in limit else []), "prlimit", limit]
    environment = {"TMPDIR": str(project.folder), "PYTHONDONTWRITEBYTECODE": "1"}
    result = project.finish(project.start([*prefix, *LEAKLINE, "run", "train.py"], env=environment))
    assert (result.status, result.stdout) == (7, "ran\n"), result.stderr
    assert "panicked" not in result.stderr
    assert "Traceback" not in result.stderr


def test_names_and_arguments_need_not_be_utf8(project):
    project.folder /= ODD
    project.write(PLAIN_LEAK, "import os, sys; print(ascii([os.getcwd(), *sys.argv]))", name=f"{ODD}.py")
    bare = project.bare(f"{ODD}.py", ODD)
    result = project.leakline("run", "-o", f"in {ODD}", "--html", f"{ODD}.html", f"{ODD}.py", ODD)
    assert (result.status, result.stdout, result.top["holder"]) == (0, bare.stdout, "kept"), result.stderr
    assert (project.folder / f"{ODD}.html").exists()
    assert project.leakline("report", f"in {ODD}").report == result.report


def test_a_deleted_working_folder_is_no_obstacle(project):
    script = project.write("import sys; print('ran'); sys.exit(7)")
    shell = ["sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh", *LEAKLINE, "run", script]
    result = project.finish(project.start(shell, env={"TMPDIR": str(project.folder)}))
    assert (result.status, result.stdout) == (7, "ran\n")
    assert "Error" not in result.stderr


def test_a_script_is_read_from_stdin(project):
    result = project.leakline("run", "-", "--epochs", "2", stdin=PLAIN_LEAK + "import sys; print(sys.argv)")
    assert (result.status, result.stdout, result.top["holder"]) == (0, "['-', '--epochs', '2']\n", "kept")


def old_python(version):
    in_pyenv = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    for path in filter(None, [*in_pyenv, shutil.which(f"python{version}")]):
        if subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"there is no Python {version}")


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.9"])
def test_a_child_in_an_old_python_runs_as_bare(project, version):
    project.write("import sys; sys.theirs = 'ran'", name="site/sitecustomize.py")
    program = f"""
        import json, subprocess
        command = [{old_python(version)!r}, "-c", "import sys; print(getattr(sys, 'theirs', None))"]
        child = subprocess.run(command, capture_output=True, text=True)
        print(json.dumps([child.returncode, child.stdout, child.stderr]))
    """
    for path, printed in [("", "None\n"), ("site", "ran\n")]:
        result = project.run(program, env={"PYTHONPATH": path})
        assert json.loads(result.stdout) == [0, printed, ""]
        assert result.stderr.count("it needs CPython 3.10 or newer") == 1


def test_a_prompt_after_the_program_is_not_followed_by_one_of_leaklines(project):
    result = project.run("print('ran')", env={"PYTHONINSPECT": "1"})
    assert (result.status, result.stdout) == (0, "ran\n")
    assert "Traceback" not in result.stderr
