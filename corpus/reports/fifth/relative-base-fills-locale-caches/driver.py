import random
from collections import Counter
from datetime import datetime, timedelta

import dateparser

LANGUAGES = ["en", "de", "fr", "es", "it", "pt"]
PHRASES = ["2 days ago", "vor 3 Wochen", "il y a 5 heures", "hace 2 meses", "3 giorni fa", "há 4 dias", "n/a"]
REVIEWS = 700


def scraped_reviews(rng):
    fetched = datetime(2024, 1, 1)
    for _ in range(REVIEWS):
        fetched += timedelta(seconds=rng.randint(1, 9000))
        yield fetched, rng.choice(PHRASES)


def posted_at(fetched, phrase):
    return dateparser.parse(phrase, languages=LANGUAGES, settings={"RELATIVE_BASE": fetched})


def main():
    weekdays = Counter()
    for fetched, phrase in scraped_reviews(random.Random(0)):
        posted = posted_at(fetched, phrase)
        weekdays[posted.strftime("%a") if posted else "unknown"] += 1
    print(dict(weekdays))


if __name__ == "__main__":
    main()
