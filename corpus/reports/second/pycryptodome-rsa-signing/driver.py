"""Sign a receipt for every prediction, so that an auditor can check them later."""

import hashlib
import json
import random

from Crypto.Hash import SHA256
from Crypto.PublicKey import RSA
from Crypto.Signature import pkcs1_15

BATCHES, BATCH = 520, 12


class Notary:
    def __init__(self):
        self.key = RSA.generate(1024, randfunc=random.Random(1).randbytes)
        self.signer = pkcs1_15.new(self.key)

    def receipt(self, record):
        body = json.dumps(record, sort_keys=True).encode()
        return body, self.signer.sign(SHA256.new(body))


def main():
    rng = random.Random(0)
    notary = Notary()
    ledger = hashlib.sha256()
    for batch in range(BATCHES):
        records = [{"id": batch * BATCH + row, "score": rng.random()} for row in range(BATCH)]
        for record in records:
            body, signature = notary.receipt(record)
            ledger.update(body + signature)
    print(ledger.hexdigest())


if __name__ == "__main__":
    main()
