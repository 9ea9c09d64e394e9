import random

ring = [None] * 8
for step in range(300):
    ring[step % 8] = bytes(random.randrange(12_000_000))
