"""Calls to the allocator of Linux's usual C library."""

import ctypes
import platform


def has_glibc() -> bool:
    libc_name, _ = platform.libc_ver()
    return libc_name == "glibc"


def return_freed_memory() -> None:
    """Hand the memory that glibc has kept back to Linux. The next step may need it for Arrow, which cannot reuse it."""
    if has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
