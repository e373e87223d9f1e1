"""Lets a user's function or object run in a worker process, where that gives the same results as in the main one.

`portable.UserCode` is what a step hands to the pool of `dj_resources.processes`. `pickling` copies the code with the
values that it uses, and `imports` decides what it may import in a worker. A worker imports these modules, so they
import little.
"""
