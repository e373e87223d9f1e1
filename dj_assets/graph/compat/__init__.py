"""The only code that touches parts of Dagster, or of its dependencies, that are not public.

A part is public if `dagster` exports it and it is marked `@public` or described in its class's docstring. Anything else
may change in any release, so it is wrapped here, and the tests in `dj_tests/assets/compat` pin its signature and
the behaviour that we rely on. Run those before you raise the upper bound on Dagster's version.
"""
