import os

THOROUGH = bool(os.environ.get("DJ_TEST_THOROUGH"))
"""Makes the random tests run far longer."""
