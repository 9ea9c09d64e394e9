for _ in range(60):
    batch = bytearray(200_000)
