"""Keeps the server's memory level. Left alone, each of its many threads holds on to the most that it ever used."""

import ctypes
import os
import platform

from karhutla_dq.environment import MEMORY_LIMIT

_M_ARENA_MAX = -8


def share_among_threads() -> None:
    """Call it before pyarrow and DuckDB are imported. A user's own settings win."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if MEMORY_LIMIT.value:
        # DuckDB's allocator then hands freed addresses back, so that `MemoryGuard` can keep it from taking them again.
        os.environ.setdefault("DUCKDB_JE_MALLOC_CONF", "retain:false")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, max(2, os.cpu_count() or 1))
