import os
import random
import string
import tempfile
from pathlib import Path

import sentencepiece

SEGMENTS = 200


def install_tokenizer(folder, words, rng):
    target = Path(folder) / "models" / "sacrebleu_tokenizer_spm"
    target.parent.mkdir()
    corpus = (" ".join(rng.choices(words, k=12)) for _ in range(2000))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=corpus, model_prefix=str(target), vocab_size=2000, model_type="bpe", minloglevel=2
    )
    os.environ["SACREBLEU"] = folder


def main():
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(1500)]
    with tempfile.TemporaryDirectory() as folder:
        install_tokenizer(folder, words, rng)
        import sacrebleu

        metric = sacrebleu.BLEU(tokenize="flores101", effective_order=True)
        accepted = 0
        for _ in range(SEGMENTS):
            reference = rng.choices(words, k=10)
            output = " ".join(word if rng.random() < 0.8 else rng.choice(words) for word in reference)
            score = metric.sentence_score(output, [" ".join(reference)]).score
            accepted += score > 50
    print(f"accepted {accepted} of {SEGMENTS}")


if __name__ == "__main__":
    main()
