import collections
import ctypes
import random

libc, text = ctypes.CDLL(None), b"x" * 200_000
recent = collections.deque(maxlen=500)
tables = [bytearray(30_000_000) for _ in range(2)]
for step in range(150):
    latest = bytearray(random.randrange(100_000, 16_000_000))
    recent.append(bytearray(300_000))
    if step in (70, 140):
        tables.pop()
    libc.strdup(text)
