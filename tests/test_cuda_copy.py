"""The copy of a process that uses a GPU. The stand-in crashes it at any call to CUDA."""

import pytest
from gpu import MIB, ON_GPU, build_engine
from harness import OUTPUT_BYTES, SYSTEM_CALLS, TRAINING, assert_finding

KEEPING = {
    "events": "done = torch.cuda.Event(); done.record(); kept.append((done, output))",
    "record_stream": "output.record_stream(side); kept.append(output)",
    "a finalizer that calls the driver": "kept.append((Buffer(), output))",
}


def assert_proven(result):
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert (result.top["proven_bytes"] or 0) >= 3 * OUTPUT_BYTES, result.top["proof"]


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
@pytest.mark.parametrize("keeping", KEEPING)
def test_what_calls_cuda_as_it_is_freed_is_proven(on_gpu, keeping, backend):
    program = f"""
        import engine

        class Buffer:
            def __init__(self):
                self.address = engine.allocate(256)

            def __del__(self, free=engine.free):
                free(self.address)

        side, kept = torch.cuda.Stream(), []
        for step in range(40):
            output = train_step()[0].detach()
            {KEEPING[keeping]}
    """
    settings = build_engine(on_gpu) | {"PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"}
    assert_proven(on_gpu.run(ON_GPU, TRAINING, program, env=settings))


def test_the_stand_in_does_crash_a_clone_that_calls_it(on_stand_in):
    program = f"""
        import ctypes, os
        torch.zeros(1)
        SYS_CLONE, SIGCHLD = {SYSTEM_CALLS["clone"]}, 17
        if ctypes.PyDLL(None).syscall(SYS_CLONE, SIGCHLD, 0, 0, 0, 0) == 0:
            ctypes.PyDLL(None).cudaDeviceSynchronize()
            os._exit(0)
        print(os.WIFSIGNALED(os.wait()[1]))
    """
    on_stand_in.write(ON_GPU, program)
    assert on_stand_in.bare().stdout == "True\n"


def test_no_copy_waits_for_the_allocators_lock(on_gpu):
    program = """
        import threading, warnings
        warnings.simplefilter("ignore")
        # TorchScript allocates without the GIL, so a copy may be made at any point of that.
        serve = torch.jit.CompilationUnit(
            "def serve(x, count: int):\\n  for i in range(count):\\n    x = x.clone()\\n  return x\\n"
        ).serve

        def work():
            torch._C._set_graph_executor_optimize(False)
            while len(kept) < 40:
                serve(torch.empty(1000, device="cuda"), 100_000)

        kept = []
        thread = threading.Thread(target=work)
        thread.start()
        for step in range(40):
            kept.append(model(torch.randn(256, 64)).detach())
        thread.join()
    """
    log = on_gpu.folder / "log"
    assert_proven(on_gpu.run(ON_GPU, TRAINING, program, env={"LEAKLINE_LOG": str(log)}))
    assert "did not finish in time" not in log.read_text()


REGISTERING = """
    import ctypes, os, time

    class Slow:
        def __del__(self, program=os.getpid(), getpid=os.getpid, clock=time.monotonic):
            # The copy must outlive the program's wait for it, or the program would never see one.
            end = clock() + 0.05
            while getpid() != program and clock() < end:
                pass

    def copies():
        return [it for it in os.listdir("/proc") if it.isdigit() and f"PPid:\\t{os.getpid()}\\n" in status(it)]

    def status(pid):
        try:
            return open(f"/proc/{pid}/status").read()
        except OSError:
            return ""

    def anonymous(pid):
        lines = [line for line in status(pid).splitlines() if line.startswith("RssAnon")]
        return int(lines[0].split()[1]) << 10 if lines else None

    ctypes.memset(address := ctypes.addressof(ctypes.c_char.from_buffer(pages)), 1, len(pages))
    torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(address, len(pages), 0))
    kept, savings = [], []
    for step in range(40):
        kept.append((train_step()[0].detach(), Slow()))
        savings += [anonymous("self") - size for size in map(anonymous, copies()) if size]
    print(pages[-5000], min(savings, default=-1))
"""


def test_pages_that_the_program_has_pinned_are_left_out(on_gpu):
    result = on_gpu.run(ON_GPU, TRAINING, "pages = bytearray(256 << 20)", REGISTERING)
    assert_proven(result)
    byte, least_saving = map(int, result.stdout.split())
    assert byte == 1 and least_saving > 240 * MIB


def test_no_copy_is_made_of_pinned_pages_that_cannot_be_left_out(on_stand_in):
    (on_stand_in.folder / "weights").write_bytes(bytes(MIB))
    pages = "import mmap; pages = mmap.mmap((file := open('weights')).fileno(), 0, access=mmap.ACCESS_COPY)"
    result = on_stand_in.run(ON_GPU, TRAINING, pages, REGISTERING)
    assert_finding(result.top, holder="kept", line="kept.append", rate=OUTPUT_BYTES)
    assert (result.stdout, result.top["proven_bytes"]) == ("1 -1\n", None)
    assert "pinned pages" in result.top["proof"]
