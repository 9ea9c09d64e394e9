"""Tag crawled pages with their publication date so that a corpus can be split by year."""

import random
from collections import Counter

from htmldate import find_date

PAGES = 500
WORDS = "river market signal garden winter engine letter harbour museum forest valley council".split()


def crawl(rng):
    for number in range(PAGES):
        day = f"2019-{rng.randint(1, 3):02d}-{rng.randint(10, 14)}"
        body = "".join(f"<p>{' '.join(rng.choices(WORDS, k=25))}</p>" for _ in range(150))
        yield (
            f"<html><head><title>Story {number}</title></head><body><article>"
            f'<span class="date">{day}</span>{body}</article></body></html>'
        )


def main():
    months = Counter()
    for page in crawl(random.Random(8)):
        published = find_date(page, extensive_search=False)
        months[published[:7] if published else "unknown"] += 1
    print(dict(months))


if __name__ == "__main__":
    main()
