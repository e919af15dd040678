"""Stops a query that outgrows KARHUTLA_MEMORY_LIMIT in values that DuckDB does not count, before the system stops us.

DuckDB computes 2,048 values at a time, outside its limit and deaf to interrupts. Only a failed allocation ends that.
So while the process is too large and still growing, the system is told to give it no more.
"""

import logging
import os
import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

_MIB = 2**20
_ALLOWANCE = 600 * _MIB
"""The least that the rest of the server may hold, beside DuckDB's share."""
_GROWTH = 8 * _MIB  # from one look to the next
_SLACK = 16 * _MIB  # for other threads' small needs, until the query takes it
_LOOK_SECONDS, _CALM_LOOKS, _MOST_LOOKS = 0.005, 4, 400

log = logging.getLogger("karhutla_dq.warehouse")


class _Usage(NamedTuple):
    resident: int
    """Without mapped files, which the system can take back."""
    reserved: int


class MemoryGuard:
    def __init__(self, duckdb_limit: int) -> None:
        self._ceiling = duckdb_limit + max(_ALLOWANCE, duckdb_limit // 8)
        self._resident = 0

    def enforce(self) -> None:
        """Call it many times a second. It does nothing on a system other than Linux."""
        if sys.platform != "linux":
            return
        before, now = self._resident, _usage()
        self._resident = now.resident
        if now.resident < max(self._ceiling, before + _GROWTH):
            return
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        cap = now.reserved + _SLACK
        resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
        try:
            self._wait_until_level()
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
        log.warning("memory passed %d MiB, so no more was given out for a moment", self._ceiling // _MIB)

    def _wait_until_level(self) -> None:
        calm = 0
        for _ in range(_MOST_LOOKS):
            time.sleep(_LOOK_SECONDS)
            before, self._resident = self._resident, _usage().resident
            calm = 0 if self._resident > before else calm + 1
            if calm == _CALM_LOOKS:
                return


def _usage() -> _Usage:
    _, resident, shared, _, _, reserved, _ = map(int, Path("/proc/self/statm").read_bytes().split())
    page = os.sysconf("SC_PAGE_SIZE")
    return _Usage((resident - shared) * page, reserved * page)
