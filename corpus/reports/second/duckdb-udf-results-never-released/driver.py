"""Build prompts for each day's tickets in SQL and estimate what they will cost."""

import re

import duckdb

DAYS, PER_DAY = 150, 120
PHONE = re.compile(r"\d{6,}")
TEMPLATE = "You are a support agent. Read the ticket and name the team that should take it.\n\nTicket:\n{}\n\nTeam:"


def to_prompt(body: str) -> str:
    return TEMPLATE.format(PHONE.sub("<number>", body))


def open_store():
    db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    db.execute(
        "CREATE TABLE tickets AS SELECT i // ? AS day, repeat('order ' || md5(i::VARCHAR) || ' is late. ', 20 + i % 15)"
        " AS body FROM range(?) t(i)",
        [PER_DAY, DAYS * PER_DAY],
    )
    db.create_function("to_prompt", to_prompt)
    return db


def tokens_for(db, day):
    query = "SELECT sum(length(to_prompt(body))) // 4 FROM tickets WHERE day = ?"
    return db.execute(query, [day]).fetchone()[0]


def main():
    db = open_store()
    total = 0
    for day in range(DAYS):
        total += tokens_for(db, day)
    print(f"about {total} tokens")


if __name__ == "__main__":
    main()
