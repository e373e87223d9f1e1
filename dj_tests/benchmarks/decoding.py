"""Our decoding loop beside transformers' batching: `python -m dj_tests.benchmarks.decoding [MODE:SIZE ...]`

`peers/generate_batched.py` has the library's modes. The default is the fastest one, which keeps the run under five
minutes. The others worth naming are `continuous:64` and `padded:4`.
"""

import json
import os
import subprocess
import sys

from dj_tests.benchmarks.measuring import PEER_SCRIPTS, verdict

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""With the starter's larger model, the run can take over five minutes."""
PASSAGES = 32
"""They fill one batch of the default size, as a real dataset does."""
OUR_MODE = "ours:32"
FASTEST_LIBRARY_MODE = "cached-prefix:8"
"""Small batches suit `generate`, which waits for the longest reply in each."""


def beside_library_batching(folder, *library_modes):
    script = PEER_SCRIPTS / "generate_batched.py"
    command = [sys.executable, script, MODEL, str(PASSAGES), OUR_MODE, *(library_modes or [FASTEST_LIBRARY_MODE])]
    # Threads that spin while they wait would count another process's load as CPU time.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    results = []
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            result = json.loads(line)
            results.append(result)
            equal_count = sum(text == ours for text, ours in zip(result["texts"], results[0]["texts"], strict=True))
            print(
                f"  {result['mode']}: {result['seconds']:.1f} s, {result['cpu_seconds']:.1f} CPU s,"
                f" load average {result['load_average']:.1f}, {equal_count} of {PASSAGES} replies equal to ours",
                flush=True,
            )
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)

    ours, *library = results
    for label, measure in (("wall time", "seconds"), ("CPU time", "cpu_seconds")):
        best = min(result[measure] for result in library)
        verdict(f"the best library mode's {label} / ours", best / ours[measure], at_least=1.3)


if __name__ == "__main__":
    beside_library_batching(os.getcwd(), *sys.argv[1:])
