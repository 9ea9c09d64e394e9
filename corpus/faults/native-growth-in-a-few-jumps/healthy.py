import ctypes

libc, text = ctypes.CDLL(None), b"x" * 40_000_000
for step in range(100):
    batch = bytearray(100_000)
    if step % 20 == 15:
        libc.strdup(text)
