"""Settings of the whole process, which the command may change and the library may not."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def collect_less() -> None:
    """Imports make objects by the hundred thousand and little garbage. Scanning them is a fifth of start-up."""
    gc.set_threshold(200_000, 20, 20)


def reuse_memory() -> None:
    """By default glibc hands each batch's arrays back to the kernel, and faulting them in again rivals the work."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 128 << 20)
        mallopt(M_TOP_PAD, 64 << 20)


def hear_every_interrupt() -> None:
    """Python drops what is raised in a finalizer, so a Ctrl-C that lands in one is sent again."""
    report = sys.unraisablehook

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type.__name__ in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        else:
            report(dropped)

    sys.unraisablehook = hook
