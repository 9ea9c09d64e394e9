import random
from collections import Counter

from tokenizers import Tokenizer, models, trainers

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
BATCH, BATCHES = 12, 300


def protein(rng):
    return "M" + "".join(rng.choices(RESIDUES, k=rng.randint(400, 1200)))


def build_tokenizer(rng):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator([protein(rng) for _ in range(60)], trainer)
    return tokenizer


def tokenize(tokenizer, sequences):
    return [tokenizer.encode(sequence).ids for sequence in sequences]


def main():
    rng = random.Random(0)
    tokenizer = build_tokenizer(rng)
    frequencies = Counter()
    for _ in range(BATCHES):
        sequences = [protein(rng) for _ in range(BATCH)]
        for ids in tokenize(tokenizer, sequences):
            frequencies.update(ids)
    print(f"{frequencies.total()} tokens, {len(frequencies)} distinct")


if __name__ == "__main__":
    main()
