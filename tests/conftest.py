import contextlib
import fcntl
import shutil
import signal

import pytest

pytest.register_assert_rewrite("harness", "attaching", "browser", "peaks", "terminal")

import gpu  # noqa: E402
from harness import Project  # noqa: E402

# A shell starts its background jobs with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    with contextlib.closing(Project(folder)) as project:
        yield project


@pytest.fixture(scope="session")
def stand_in_folder(tmp_path_factory):
    includes = gpu.headers()
    if includes is None or shutil.which("c++") is None:
        pytest.skip("the stand-in for CUDA needs a CUDA build of torch and a C++ compiler")
    folder = tmp_path_factory.mktemp("cuda")
    gpu.build_stand_in(folder, includes)
    return folder


@pytest.fixture
def on_stand_in(project, stand_in_folder, tmp_path):
    """The project, with the stand-in for CUDA even where there is a GPU."""
    project.environment.pop("CUDA_VISIBLE_DEVICES", None)
    project.environment |= gpu.stand_in_environment(stand_in_folder, tmp_path / "cards")
    return project


@pytest.fixture
def on_gpu(request, project, tmp_path_factory):
    """The project, with a real GPU to itself if there is one, and otherwise with the stand-in."""
    if not gpu.is_real():
        yield request.getfixturevalue("on_stand_in")
        return
    with open(tmp_path_factory.getbasetemp().parent / "gpu.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield project
        project.close()
