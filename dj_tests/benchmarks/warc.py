"""Web archives to text with each of the two extractors, beside datatrove with trafilatura."""

import json
import shutil
import subprocess
import sys

from dj_tests.benchmarks.measuring import (
    BIN,
    NO_DAGSTER,
    PEER_SCRIPTS,
    first_run,
    median,
    megabytes,
    peer,
    timed,
    verdict,
)

PAGES = 2074
"""Each file has each of the 61 real pages 17 times."""
FILES = 2
WARM_UP_PAGES = 4


def _generate(folder, pages):
    subprocess.run([sys.executable, "-m", "dj_tests.benchmarks.crawl", folder, str(pages), str(FILES)], check=True)


def _datatrove(folder, favor):
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    script = PEER_SCRIPTS / "datatrove_warc.py"
    return timed(peer("datatrove-warc") / "python", script, "data", "theirs", 2, favor, cwd=folder)


def _ours(folder, **html):
    return first_run(folder, {"source": {"path": "data", "html": html}})


def _text_by_id(json_lines):
    rows = [json.loads(line) for line in json_lines if line]
    return {row["id"]: row["text"] for row in rows}


def _our_texts(folder):
    shown = timed(BIN / "dj-assets", "show", "recipe.yaml", "data", "--json", cwd=folder)
    return _text_by_id(shown.output.split("\n"))


def _with_trafilatura(folder, favor):
    """Compare the two with the same options, and return datatrove's timing."""
    theirs = _datatrove(folder, favor)
    print(f"  datatrove with trafilatura, favoring {favor}: {theirs}")
    ours = _ours(folder, favor=favor)
    print(f"  dj-assets with the same: {ours}")

    their_texts = _text_by_id(line for path in folder.glob("theirs/texts/*") for line in path.read_bytes().splitlines())
    texts = _our_texts(folder)
    equal = sum(texts.get(record_id) == text for record_id, text in their_texts.items())
    print(f"  {equal:,} of its {len(their_texts):,} texts are equal to ours, of which there are {len(texts):,}")
    assert texts == their_texts
    verdict("times its speed", theirs.seconds / ours.seconds, at_least=1.6)
    return theirs


def beside_datatrove(folder):
    warm_up = folder / "warm-up"  # Kernels are compiled once after installation, and Python's modules too.
    _generate(warm_up / "data", WARM_UP_PAGES)
    _ours(warm_up)
    _datatrove(warm_up, "balance")

    _generate(folder / "data", PAGES)
    print(f"  {PAGES:,} pages in {FILES} files of {megabytes(folder / 'data'):.0f} MB in all")
    timings = [_with_trafilatura(folder, favor) for favor in ("balance", "precision")]

    fast = median(_ours(folder, extractor="resiliparse") for _ in range(3))
    print(f"  dj-assets with resiliparse: {fast}")
    assert len(_our_texts(folder)) == PAGES
    verdict("times the speed of its faster run", min(timings).seconds / fast.seconds, at_least=8)
    bare = first_run(folder, {"source": {"path": "data", "html": {"extractor": "resiliparse"}}}, flags=NO_DAGSTER)
    print(f"  with --no-dagster, {min(timings).seconds / bare.seconds:.2f} times its speed: {bare}")
