"""Times whole processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import xxhash

from dj_resources.compute import available_cores

BIN = Path(sys.executable).parent
PEER_SCRIPTS = Path(__file__).parent / "peers"
SAMPLE_SECONDS = 0.2
NO_DAGSTER = ("--no-dagster",)
PEERS = {
    "data-juicer": ["py-data-juicer==1.6.1", "aiohttp", "ray", "torch==2.13.0"],
    # Data-Juicer would install these by itself, in the middle of a run.
    "data-juicer-operators": [
        *("py-data-juicer==1.6.1", "aiohttp", "ray", "torch==2.13.0", "transformers", "scipy", "simhash-pybind"),
        *("av==13.1.0", "fasttext-predict", "ftfy", "kenlm", "selectolax", "sentencepiece"),
        "opencv-contrib-python-headless",
    ],
    "gigatoken": ["gigatoken==0.10.*", "polars==2.2.*", "numpy"],
    "beam": ["apache-beam==2.78.0", "tensorflow-transform==1.21.0"],
    "polars": ["polars==2.2.*", "numpy"],
    "daft": ["daft==0.7.*"],
    "datasets": ["datasets==5.2.0"],
    "datatrove": ["datatrove[processing]==0.10.*", "spacy", "orjson"],
    # datatrove's `processing` extra would install an older trafilatura than ours.
    "datatrove-warc": [
        *("datatrove==0.10.*", "faust-cchardet", "orjson", "python-magic", "warcio"),
        *("trafilatura==2.4.0", "lxml==6.2.1"),
    ],
}


class Timing(NamedTuple):
    seconds: float
    busy: float
    """The share of all cores."""
    peak: float
    """Resident memory, in GB."""
    output: str

    @property
    def cpu_seconds(self):
        return self.seconds * self.busy * available_cores()

    def __str__(self):
        return f"{self.seconds:.2f} s, cores {self.busy:.0%} busy, peak {self.peak:.2f} GB"


def peer(name):
    """The `bin` folder of a peer's own environment, which is made on first use."""
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dj-assets", "peers", name)
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEERS[name]], check=True)
        (home / "ready").touch()
    return home / "bin"


class _TreeMemory:
    """Samples the memory of a process together with its children. `ru_maxrss` is only that of the largest."""

    def __init__(self, process_id):
        self.peak = 0
        self._process = psutil.Process(process_id)
        self._has_ended = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def _sample(self):
        while not self._has_ended.wait(SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):
                # A child with its parent's command line is a fork, and its memory is mostly the parent's.
                command = self._process.cmdline()
                children = [child for child in self._process.children(recursive=True) if child.cmdline() != command]
                self.peak = max(self.peak, sum(each.memory_info().rss for each in [self._process, *children]))

    def __enter__(self):
        self._sampler.start()
        return self

    def __exit__(self, *error):
        self._has_ended.set()
        self._sampler.join()


def timed(*command, cwd, env=None, error=None):
    """Run a command that should succeed, or else fail with a message that has `error` in it."""
    os.sync()  # What an earlier command wrote is not this one's cost.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            map(str, command), cwd=cwd, env=os.environ | (env or {}), stdout=output, stderr=errors
        )
        with _TreeMemory(process.pid) as tree:
            _, status, usage = os.wait4(process.pid, 0)  # The CPU time includes the children that it waited for.
            seconds, process.returncode = time.perf_counter() - began, status
        output.seek(0), errors.seek(0)
        message = errors.read()
        if bool(status) != bool(error) or (error and error not in message):
            raise RuntimeError(f"{command} ended with status {status}:\n{message[-3000:]}")
        busy = (usage.ru_utime + usage.ru_stime) / seconds / available_cores()
        return Timing(seconds, busy, max(usage.ru_maxrss * 1024, tree.peak) / 1e9, output.read())


def median(timings):
    ordered = sorted(timings)
    return ordered[len(ordered) // 2]


def generate(kind, *arguments):
    """In a process of its own: a child's peak memory starts at its parent's."""
    subprocess.run([sys.executable, "-m", "dj_tests.benchmarks.generating", kind, *map(str, arguments)], check=True)


def first_run(folder, dataset, error=None, flags=(), **settings):
    """`dj-assets run` with no output and no Dagster state."""
    for state in ("out", ".dj-assets"):
        shutil.rmtree(folder / state, ignore_errors=True)
    (folder / "recipe.yaml").write_text(json.dumps({**settings, "datasets": {"data": dataset}}))
    return run_again(folder, error, flags)


def run_again(folder, error=None, flags=()):
    command = (BIN / "dj-assets", "run", "recipe.yaml", "--json", *flags)
    return timed(*command, cwd=folder, env={"DAGSTER_HOME": ""}, error=error)


def summary(timing):
    return json.loads(timing.output)["datasets"]["data"]


def published_digest(folder):
    digest = xxhash.xxh3_128()
    for path in sorted(path for path in (folder / "out/datasets").rglob("*") if path.is_file()):
        digest.update(str(path.relative_to(folder)).encode())
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                digest.update(block)
    return digest.hexdigest()


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def verdict(label, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"  {label}: {value:.2f} (target: {target}){'' if met else '  MISSED'}", flush=True)
