"""Leaks in native code, on an extension module that is built for the test."""

import sysconfig

import pytest
from harness import assert_finding, build_library

SOURCE = r"""
#include <Python.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/syscall.h>

void *volatile sink;

__attribute__((noinline)) static void *make_scratch(size_t size) { return sink = memset(malloc(size), 1, size); }

__attribute__((noinline)) static void build_index(void) {
    for (int part = 0; part < 50; part++) make_scratch(2000);
}

__attribute__((noinline)) static void sort_keys(void) {
    for (int part = 0; part < 400; part++) free(make_scratch(2000));
}

static PyObject *search(PyObject *self, PyObject *nothing) { sort_keys(); build_index(); Py_RETURN_NONE; }
static PyObject *measure(PyObject *self, PyObject *value) { Py_RETURN_NONE; }
static PyObject *encode(PyObject *self, PyObject *value) { Py_INCREF(value); Py_RETURN_NONE; }
static PyObject *apply(PyObject *self, PyObject *function) { PyObject_CallNoArgs(function); Py_RETURN_NONE; }

static PyObject *decode(PyObject *self, PyObject *value) {
    PyObject *error = PyObject_CallFunction(PyExc_ValueError, "s", "bad packet");
    PyErr_SetObject(PyExc_ValueError, error);
    return NULL;
}

static void free_chain(PyObject *chain) {
    for (void **link = PyCapsule_GetPointer(chain, NULL), **next; link; link = next) next = *link, free(link);
}
static PyObject *chain(PyObject *self, PyObject *earlier) {
    void **link = memset(malloc(100000), 0, 100000);
    if (earlier != Py_None) *link = PyCapsule_GetPointer(earlier, NULL), PyCapsule_SetDestructor(earlier, NULL);
    return PyCapsule_New(link, NULL, free_chain);
}

static char *arena;
static void map_arena(void) {
    arena = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(arena, 1 << 30, MADV_NOHUGEPAGE);
}
static PyObject *start(PyObject *self, PyObject *nothing) { map_arena(); Py_RETURN_NONE; }
static PyObject *start_at_edge(PyObject *self, PyObject *nothing) {
    size_t page = getpagesize(), left;
    do left = (size_t)alloca(1) % page; while (left < 16 || left >= 48);
    arena = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(arena, 1 << 30, MADV_NOHUGEPAGE);
    Py_RETURN_NONE;
}
static PyObject *read_group(PyObject *self, PyObject *nothing) {
    arena = (char *)memset(arena, 1, 400000) + 400000;
    Py_RETURN_NONE;
}

static sem_t asked, done;
static void *reader(void *nothing) {
    map_arena();
    while (sem_wait(&asked) == 0) usleep(500), arena = (char *)memset(arena, 1, 400000) + 400000, sem_post(&done);
    return NULL;
}
static PyObject *open_reader(PyObject *self, PyObject *nothing) {
    pthread_t thread;
    sem_init(&asked, 0, 0), sem_init(&done, 0, 0), pthread_create(&thread, NULL, reader, NULL);
    Py_RETURN_NONE;
}
static PyObject *read_ahead(PyObject *self, PyObject *nothing) { sem_post(&asked); Py_RETURN_NONE; }
static PyObject *read_now(PyObject *self, PyObject *nothing) { sem_post(&asked), sem_wait(&done); Py_RETURN_NONE; }

static PyObject *instantiate(PyObject *self, PyObject *nothing) {
    long pages = syscall(SYS_mmap, 0L, 200000L, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    sink = memset((void *)pages, 1, 200000);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"search", search, METH_NOARGS}, {"measure", measure, METH_O}, {"encode", encode, METH_O},
    {"apply", apply, METH_O}, {"start", start, METH_NOARGS}, {"read_group", read_group, METH_NOARGS},
    {"decode", decode, METH_O}, {"chain", chain, METH_O}, {"instantiate", instantiate, METH_NOARGS},
    {"open_reader", open_reader, METH_NOARGS}, {"read_ahead", read_ahead, METH_NOARGS},
    {"read_now", read_now, METH_NOARGS}, {"start_at_edge", start_at_edge, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


@pytest.fixture
def run(project):
    source = project.write(SOURCE, name="vendor/fast.c")
    project.write("fast.so,,\n", name="vendor/fast-0.9.dist-info/RECORD")
    include = f"-I{sysconfig.get_path('include')}"
    build_library(source, source.with_suffix(".so"), "-g", include)

    def run(program, is_the_librarys=True):
        result = project.run("import fast\n", program, env={"PYTHONPATH": str(project.folder / "vendor")})
        assert len(result.report["findings"]) == 1, result.stderr
        if is_the_librarys:
            assert (result.top["kind"], result.top["library"]) == ("native", {"name": "fast", "version": "0.9"})
        assert {"name": "fast", "bytes_per_step": 0} not in result.report["cleared"]["libraries"]
        return result

    return run


def test_a_native_leak_has_the_functions_that_allocated_what_is_left(run):
    result = run("for step in range(400):\n    fast.search()")
    assert_finding(result.top, holder="fast.so", line="fast.search", rate=100_000)
    innermost = result.top["native_stack"][-3:]
    assert [frame["function"] for frame in innermost] == ["search", "build_index", "make_scratch"]
    assert "build_index (fast.c:" in result.stderr


def test_a_library_that_has_been_replaced_lends_no_names(run, project):
    run("for step in range(400):\n    fast.search()")
    with open(project.folder / "vendor/fast.so", "ab") as library:
        library.write(b"another release")
    innermost = project.leakline("report").top["native_stack"][-1]
    assert (innermost["function"], innermost["binary"].rpartition("/")[2]) == (None, "fast.so")


@pytest.mark.parametrize("value", ["str(step).ljust(100_000)", "numpy.ones(12_500)", "[bytes(100_000)]"])
def test_a_reference_that_is_never_given_back_has_the_call_that_took_it(run, value):
    result = run(f"""
        import collections, numpy

        def main():
            recent = collections.deque([None] * 100, maxlen=100)
            for step in range(300):
                value = {value}
                fast.measure(value)
                recent.append(str(step))
                fast.encode(value)
                fast.measure(value)

        main()
    """)
    assert_finding(result.top, holder="native code", line="fast.encode", rate=100_000)
    assert "reference-count leak" in result.top["why"]


def test_a_callbacks_result_that_is_never_released_has_the_call_that_asked_for_it(run):
    result = run("""
        def render():
            return "x".ljust(100_000)

        for step in range(300):
            fast.apply(render)
    """)
    assert_finding(result.top, holder="native code", line="fast.apply", rate=100_000)


@pytest.mark.parametrize("start", ["start", pytest.param("start_at_edge", id="at a page's edge on the stack")])
def test_an_allocator_of_its_own_has_the_line_that_makes_it_take_more(run, start):
    result = run(f"""
        fast.{start}()
        for step in range(200):
            batch = bytearray(100_000)
            fast.read_group()
            fast.measure(batch)
    """)
    assert_finding(result.top, holder="fast.so", line="fast.read_group", rate=400_000)


def test_the_holder_of_a_librarys_objects_gets_what_they_have_in_its_allocator(run, project):
    project.write("class Table:\n    pass", name="vendor/fastframes.py")
    project.write("fastframes.py,,\n", name="vendor/fastframes-1.0.dist-info/RECORD")
    result = run("""
        import fastframes

        fast.start()
        previews = []
        for step in range(200):
            fast.read_group()
            previews.append(fastframes.Table())
    """)
    assert_finding(result.top, holder="previews", line="previews.append", rate=400_000)
    assert "fast.read_group" in result.top["allocated_at"]["source"]


def test_exceptions_that_are_never_released_have_the_line_that_raised_them(run):
    program = """
        def parse(packet):
            try:
                fast.decode(packet)
            except ValueError:
                pass

        for step in range(300):
            parse(bytes(100_000))
    """
    assert_finding(run(program, is_the_librarys=False).top, holder="ValueError", line="fast.decode", rate=100_000)


@pytest.mark.parametrize(("call", "line"), [("read_now", "fast.read_now"), ("read_ahead", "fast.open_reader")])
def test_pages_that_a_librarys_thread_brings_in_are_not_blamed_on_a_line_that_ran_meanwhile(run, call, line):
    program = f"fast.open_reader()\nfor step in range(300):\n    fast.{call}()\n    total = sum(range(200_000))"
    assert_finding(run(program).top, holder="fast.so", line=line, rate=400_000)


def test_a_reference_is_followed_through_steps_that_run_many_of_pythons_own_lines(run):
    result = run("""
        import random

        def route(tickets):
            fast.encode(tickets[0])

        for step in range(200):
            route([" ".join(random.choices(["billing", "outages"], k=12_500))])
    """)
    assert_finding(result.top, holder="str", line="fast.encode", rate=100_000)


def test_an_allocator_that_takes_much_in_a_few_large_stretches_is_not_healthy(run):
    program = """
        fast.start()
        for step in range(120):
            batch = bytearray(100_000)
            if step % 20 == 10:
                groups = [fast.read_group() for _ in range(80)]
    """
    assert_finding(run(program).top, holder="fast.so", line="fast.", rate=1_600_000)


def test_pages_that_no_hook_sees_have_the_line_that_brings_them_in(run):
    program = "for step in range(250):\n    batch = bytearray(100_000)\n    fast.instantiate()"
    assert_finding(run(program, is_the_librarys=False).top, holder="native", line="fast.instantiate", rate=200_000)


def test_a_callback_that_is_never_released_keeps_its_objects_buffers(run):
    program = """
        import io

        class Download:
            def __init__(self):
                self.bodies = [io.BytesIO(bytes(20_000)) for _ in range(5)]
                fast.encode(self.on_timer)

            def on_timer(self):
                pass

        for step in range(300):
            Download()
    """
    assert_finding(run(program, is_the_librarys=False).top, holder="on_timer", line="fast.encode", rate=100_000)


@pytest.mark.xfail(reason="a census cannot see along a chain of native objects, such as a lazy graph", strict=True)
def test_a_variable_that_keeps_a_native_chain_is_its_holder(run):
    program = "total = None\nfor step in range(600):\n    total = fast.chain(total)"
    assert_finding(run(program, is_the_librarys=False).top, holder="total", line="fast.chain", rate=100_000)
