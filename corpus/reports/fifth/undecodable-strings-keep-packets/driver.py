import random
from collections import Counter

import cbor2

UPLOADS = 900


def uploads(rng):
    """Station uploads; the old firmware cuts the site name at 12 bytes, even inside a character."""
    for number in range(UPLOADS):
        site = rng.choice(["Nordufer-Brücke", "Westhafen-Süd", "Alter Markt"]).encode()[:12]
        reading = {"number": number, "waveform": rng.randbytes(48_000), "site": "?" * len(site)}
        yield cbor2.dumps({"reading": reading}).replace(b"?" * len(site), site)


def decode(packet):
    try:
        return cbor2.loads(packet)["reading"]
    except (cbor2.CBORDecodeError, UnicodeDecodeError):
        return None


def main():
    received = Counter()
    for packet in uploads(random.Random(0)):
        reading = decode(packet)
        received[reading["site"] if reading else "rejected"] += 1
    print(dict(received))


if __name__ == "__main__":
    main()
