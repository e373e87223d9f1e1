"""The peak memory of a run in which a rule loads a large list. One document in ten is on the list.

`python -m dj_tests.benchmarks.memory_lists KIND FOLDER` writes the seeded source and list of one case.
"""

import json
import random
import string
import subprocess
import sys
from pathlib import Path

from dj_tests.benchmarks import memory

# Each case has the function that writes its files, and its rule.
CASES = {
    "A blocklist of 4.5 M domains": ("blocklist", {"url_blocklist": {"file": "domains.txt"}}),
    "A decontamination set of 50 MB": ("evaluation_set", {"decontaminate": {"against": "evaluation.jsonl"}}),
}
DOCUMENTS = 20_000
DOMAINS = 4_500_000
EVALUATION_BYTES = 50_000_000
VOCABULARY = 50_000


def with_large_lists(folder):
    for label, (kind, rule) in CASES.items():
        # In a process of its own: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-m", __name__, kind, folder / kind], check=True)
        memory.measure(label, folder / kind, {"source": "data", "filter": [rule]}, rows=DOCUMENTS * 9 // 10)


def blocklist(folder):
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


def evaluation_set(folder):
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


def _vocabulary(chance):
    """Words of five letters on average, as in English."""
    return ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 7))) for _ in range(VOCABULARY)]


def _text(chance, words, count):
    return " ".join(chance.choices(words, k=count))


def _write_source(folder, rows):
    for part in range(2):  # One for each of two workers.
        with (folder / f"data/part_{part}.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows[part::2])


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    Path(folder, "data").mkdir(parents=True, exist_ok=True)
    {"blocklist": blocklist, "evaluation_set": evaluation_set}[kind](Path(folder))
