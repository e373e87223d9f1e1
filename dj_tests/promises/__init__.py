"""Attempts to break the promises in docs/store.md. DJ_TEST_THOROUGH=1 makes the random ones run far longer."""

import os

THOROUGH = bool(os.environ.get("DJ_TEST_THOROUGH"))
