"""Does what one Kubernetes Job does: it loads the recipe, and executes one run that the sensor asked for."""

import pickle
import re
import sys
from pathlib import Path

import dagster as dg

from dj_tests.watcher import Watcher, one_a_run


class _Folder:
    """All that a `Watcher` needs of a project. `Project` would import what a Job does not."""

    path = Path("recipe.yaml").resolve()


def peak_bytes():
    """Unlike `ru_maxrss`, this does not start at the parent's peak."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    request = pickle.loads(Path(sys.argv[1]).read_bytes())
    with dg.DagsterInstance.get() as instance:
        ran = Watcher(_Folder, instance, backfill_policy=one_a_run()).execute(request)
    if not ran.ok:
        sys.exit(f"The run of {ran.steps} failed.")
    print(peak_bytes())
