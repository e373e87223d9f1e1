"""Two workers against one, for work that is written in Python: a user's filter, ftfy, and language detection."""

import json

from dj_tests.benchmarks.measuring import first_run, generate, published_digest, verdict

FILTER_MEGABYTES = 200
FTFY_MEGABYTES = 5
LANGUAGE_MEGABYTES = 100
FILES = 8
QUALITY_FILTER = '''
import re
from collections import Counter

STOP_WORDS = frozenset("the be to of and that have with a in it for not on as you do at".split())
WORD = re.compile(r"\\w+")


def reads_well(text: str) -> bool:
    """Keep prose: enough words, some of them stop words, few symbols, and little repetition."""
    words = [word.lower() for word in WORD.findall(text)]
    if len(words) < 20:
        return False
    stop_words = sum(word in STOP_WORDS for word in words)
    letters = sum(character.isalpha() for character in text)
    (_, commonest_pair), *_ = Counter(zip(words, words[1:])).most_common(1)
    return stop_words >= 2 and letters > 0.6 * len(text) and commonest_pair < 0.1 * len(words)
'''


def two_workers_against_one(folder):
    generate("pages", folder / "filter/data", FILTER_MEGABYTES, FILES)
    (folder / "filter/quality.py").write_text(QUALITY_FILTER)
    speedup = _speedup("a filter in plain Python", folder / "filter", "quality:reads_well")
    verdict("times the speed of one worker", speedup, at_least=1.6)

    generate("pages", folder / "ftfy/data", FTFY_MEGABYTES, FILES)
    for path in (folder / "ftfy/data").iterdir():
        _garble(path)
    speedup = _speedup("ftfy on garbled pages", folder / "ftfy", "fix_unicode")
    print(f"  times the speed of one worker: {speedup:.2f}", flush=True)

    generate("pages", folder / "language/data", LANGUAGE_MEGABYTES, FILES)
    speedup = _speedup("language detection", folder / "language", {"language_id_score": {"lang": "en"}})
    print(f"  times the speed of one worker: {speedup:.2f}", flush=True)


def _garble(path):
    """Make nearly every line need ftfy itself, by ending it with an ellipsis and reading its UTF-8 as Latin-1."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    garbled = [row | {"text": row["text"].replace("\n", " …\n").encode().decode("latin-1")} for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in garbled))


def _speedup(label, folder, rule):
    first_run(folder, {"source": "data/part_0.jsonl", "filter": [rule]})  # Kernels are compiled once.
    timings = {}
    digests = set()
    for workers in (1, 2):
        timings[workers] = first_run(folder, {"source": "data", "filter": [rule]}, compute={"workers": workers})
        digests.add(published_digest(folder))
        print(f"  {label}, workers: {workers}: {timings[workers]}", flush=True)
    assert len(digests) == 1, "The published data depends on the number of workers."
    return timings[1].seconds / timings[2].seconds
