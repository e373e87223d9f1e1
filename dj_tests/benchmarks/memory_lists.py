"""The cases of the memory benchmark in which a rule loads a large list.

Each function writes a seeded source and a list into a folder, and returns the dataset that uses them. One document in
ten is on the list.
"""

import json
import random
import string

DOCUMENTS = 20_000
DOMAINS = 4_500_000
EVALUATION_BYTES = 50_000_000
VOCABULARY = 50_000


def blocklist(folder):
    """A blocklist of 4.5 M domains"""
    chance = random.Random(1)
    listed = []
    with (folder / "domains.txt").open("w") as file:
        for number in range(DOMAINS):
            domain = f"site-{chance.getrandbits(40):x}.example.{('com', 'org', 'net')[number % 3]}"
            file.write(f"{domain}\n")
            if number % (DOMAINS // DOCUMENTS * 10) == 0:
                listed.append(domain)
    words = _vocabulary(chance)
    rows = []
    for number in range(DOCUMENTS):
        host = listed[number // 10] if number % 10 == 0 else f"other-{number}.example.com"
        rows.append({"text": _text(chance, words, 400), "url": f"https://www.{host}/{number}"})
    _write_source(folder, rows)
    return {"source": "data", "filter": [{"url_blocklist": {"file": "domains.txt"}}]}


def evaluation_set(folder):
    """A decontamination set of 50 MB"""
    chance = random.Random(1)
    words = _vocabulary(chance)
    questions = []
    with (folder / "evaluation.jsonl").open("w") as file:
        while file.tell() < EVALUATION_BYTES:
            questions.append(_text(chance, words, chance.randint(8, 200)))
            file.write(json.dumps({"id": len(questions), "question": questions[-1]}) + "\n")
    rows = []
    for number in range(DOCUMENTS):
        quote = chance.choice(questions) if number % 10 == 0 else ""
        rows.append({"text": f"{_text(chance, words, 400)} {quote}"})
    _write_source(folder, rows)
    return {"source": "data", "filter": [{"decontaminate": {"against": "evaluation.jsonl"}}]}


def _vocabulary(chance):
    """Words of five letters on average, as in English."""
    return ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 7))) for _ in range(VOCABULARY)]


def _text(chance, words, count):
    return " ".join(chance.choices(words, k=count))


def _write_source(folder, rows):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for part in range(2):  # One for each of two workers.
        with (folder / f"data/part_{part}.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows[part::2])


CASES = (blocklist, evaluation_set)
