"""Giving freed memory back to the system."""

import ctypes


def trim() -> None:
    """Each new decoder and encoder leaves glibc's heaps more scattered, and it keeps the free pages."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
