import random
from collections import Counter

import tree_sitter_python
from tree_sitter import Language, Parser

FILES, CHUNK = 1000, 4096
VERBS = ["load", "save", "encode", "decode", "train", "score", "merge", "split"]
NOUNS = ["batch", "shard", "model", "index", "table", "token"]


def source_file(rng):
    parts = []
    for _ in range(22):
        name = f"{rng.choice(VERBS)}_{rng.choice(NOUNS)}"
        parts.append(f"def {name}(items):\n    return items[:{rng.randint(1, 99)}]\n\n")
    return "".join(parts).encode()


def function_names(parser, source):
    def read(offset, point):
        return source[offset : offset + CHUNK]

    tree = parser.parse(read)
    for node in tree.root_node.children:
        if node.type == "function_definition":
            yield node.child_by_field_name("name").text.decode()


def main():
    rng = random.Random(0)
    parser = Parser(Language(tree_sitter_python.language()))
    verbs = Counter()
    for _ in range(FILES):
        verbs.update(name.split("_")[0] for name in function_names(parser, source_file(rng)))
    print(verbs.most_common(3))


if __name__ == "__main__":
    main()
