"""Web archives to text with each of the two extractors, beside datatrove with trafilatura."""

import json
import shutil
import subprocess
import sys

from dj_tests.benchmarks.measuring import BIN, PEER_SCRIPTS, first_run, median, megabytes, peer, timed, verdict

PAGES = 2200
FILES = 2
WARM_UP_PAGES = 4


def _generate(folder, pages):
    subprocess.run([sys.executable, "-m", "dj_tests.benchmarks.crawl", folder, str(pages), str(FILES)], check=True)


def _datatrove(folder):
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    script = PEER_SCRIPTS / "datatrove_warc.py"
    return timed(peer("datatrove-warc") / "python", script, "data", "theirs", 2, cwd=folder)


def _ours(folder, extractor):
    return first_run(folder, {"source": {"path": "data", "html": {"extractor": extractor}}})


def _text_by_id(json_lines):
    rows = [json.loads(line) for line in json_lines if line]
    return {row["id"]: row["text"] for row in rows}


def _our_texts(folder):
    shown = timed(BIN / "dj-assets", "show", "recipe.yaml", "data", "--json", cwd=folder)
    return _text_by_id(shown.output.split("\n"))


def beside_datatrove(folder):
    warm_up = folder / "warm-up"  # Numba compiles once after installation, and Python too.
    _generate(warm_up / "data", WARM_UP_PAGES)
    _ours(warm_up, "trafilatura")
    _datatrove(warm_up)

    _generate(folder / "data", PAGES)
    print(f"  {PAGES:,} pages in {FILES} files of {megabytes(folder / 'data'):.0f} MB in all")
    theirs = _datatrove(folder)
    print(f"  datatrove with trafilatura: {theirs}")
    their_texts = _text_by_id(line for path in folder.glob("theirs/texts/*") for line in path.read_bytes().splitlines())

    ours = _ours(folder, "trafilatura")
    print(f"  dj-assets with trafilatura: {ours}")
    texts = _our_texts(folder)
    equal = sum(texts.get(id) == text for id, text in their_texts.items())
    print(f"  {equal:,} of its {len(their_texts):,} texts are equal to ours, of which there are {len(texts):,}")
    assert texts == their_texts
    verdict("times its speed", theirs.seconds / ours.seconds, at_least=1.6)

    fast = median(_ours(folder, "resiliparse") for _ in range(3))
    print(f"  dj-assets with resiliparse: {fast}")
    assert _our_texts(folder).keys() == their_texts.keys()
    verdict("times its speed", theirs.seconds / fast.seconds, at_least=8)
