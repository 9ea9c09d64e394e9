import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
own = threading.local()


def multiply(together):
    if not hasattr(own, "scratch"):
        own.scratch = ctypes.memset(libc.malloc(1_000_000), 1, 1_000_000)
    together.wait()


with ThreadPoolExecutor(12) as pool:
    for step in range(240):
        batch = bytearray(100_000)
        clients = 1 + step // 20
        list(pool.map(multiply, [threading.Barrier(clients)] * clients))
