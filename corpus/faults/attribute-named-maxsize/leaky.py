class Resizer:
    def __init__(self):
        self.maxsize = 512  # longest side, in pixels
        self.seen = []


resizer = Resizer()


for step in range(1000):
    resizer.seen.append(bytearray(200_000))
