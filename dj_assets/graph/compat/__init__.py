"""The only code that touches parts of Dagster, or of its dependencies, that are not public.

A part is public if `dagster` exports it and it is marked `@public` or described in its class's docstring. Anything else
may change in any release, so it is wrapped here, and `dj_tests/assets/test_dagster_compat.py` pins its signature and
the behaviour that we rely on. Run that test before you raise the upper bound on Dagster's version.
"""
