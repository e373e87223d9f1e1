"""Our decoding loop beside transformers' batching: `python -m dj_tests.benchmarks.decoding [PASSAGES]`

The default number of passages keeps it under five minutes on two cores. Use 32 to fill a batch of the default size.
"""

import json
import sys
from pathlib import Path

from dj_tests.benchmarks.measuring import PEER_SCRIPTS, timed, verdict
from dj_tests.benchmarks.qa import LOCAL

PASSAGES = 16
OUR_MODE = "ours:32"
LIBRARY_MODES = ("continuous:128", "cached-prefix:8", "padded:4")
"""`peers/generate_batched.py` describes each. Small batches suit `generate`, which waits for the longest reply."""


def beside_library_batching(folder, passages=PASSAGES):
    command = [sys.executable, PEER_SCRIPTS / "generate_batched.py", LOCAL, passages, OUR_MODE, *LIBRARY_MODES]
    # Threads that spin while they wait would count another process's load as CPU time.
    timing = timed(*command, cwd=folder, env={"OMP_WAIT_POLICY": "passive"})
    ours, *library = map(json.loads, timing.output.splitlines())
    for result in (ours, *library):
        equal_count = sum(text == our_text for text, our_text in zip(result["texts"], ours["texts"], strict=True))
        print(
            f"  {result['mode']}: {result['seconds']:.1f} s, {result['cpu_seconds']:.1f} CPU s,"
            f" load average {result['load_average']:.1f}, {equal_count} of {passages} replies equal to ours"
        )
    for label, measure in (("wall time", "seconds"), ("CPU time", "cpu_seconds")):
        best = min(result[measure] for result in library)
        verdict(f"the best library mode's {label} / ours", best / ours[measure], at_least=1.3)


if __name__ == "__main__":
    beside_library_batching(Path.cwd(), *sys.argv[1:])
