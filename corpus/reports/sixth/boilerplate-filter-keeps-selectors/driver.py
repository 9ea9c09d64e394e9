import random

from selectolax.lexbor import LexborHTMLParser

WORDS = "river model garden signal winter market letter engine forest number".split()
PAGES = 300


def crawl(rng):
    for _ in range(PAGES):
        blocks = [
            f'<div class="{rng.choice(["story", "story", "advert"])}"><p>{" ".join(rng.choices(WORDS, k=60))}</p></div>'
            for _ in range(8)
        ]
        wall = '<form class="paywall"></form>' if rng.random() < 0.2 else ""
        yield f"<html><body><nav>home</nav>{''.join(blocks)}{wall}</body></html>"


def extract(html):
    page = LexborHTMLParser(html)
    if page.css_matches("form.paywall, div.login-required"):
        return ""
    return "\n".join(node.text() for node in page.css("div.story > p"))


def main():
    pages = words = 0
    for html in crawl(random.Random(0)):
        text = extract(html)
        pages += bool(text)
        words += len(text.split())
    print(f"kept {pages} pages with {words} words")


if __name__ == "__main__":
    main()
