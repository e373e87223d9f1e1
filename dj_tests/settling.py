"""Waits for files that a test has just written to become old enough for their stamps to be trusted."""

import time

from dj_resources.storage.disk import FINE_TICK_NS, SECOND_NS


def let_files_settle():
    """Wait until a run would keep the hashes of the files written so far, and so give them head starts and notes."""
    time.sleep(2 * FINE_TICK_NS / SECOND_NS)
