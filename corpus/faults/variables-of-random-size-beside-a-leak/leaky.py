import random


def read(size):
    return bytearray(size)


kept = []
for _ in range(200):
    first, second, third, fourth = (read(random.randrange(50_000, 900_000)) for _ in range(4))
    fifth, sixth, seventh, eighth = (read(random.randrange(50_000, 900_000)) for _ in range(4))
    kept.append(read(100_000))
