"""`run`, `status` and `read`, for Python programs and notebooks. The commands in `cli/` call the same code.

`functions.py` has the three functions, which `dj_assets` exports. They leave the process as they find it, with the help
of `host_process.py`. Tuning the process is left to the commands.
"""
