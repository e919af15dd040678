"""Has DuckDB reuse the space of replaced rows.

DuckDB frees blocks only at a checkpoint, and takes one by itself only when its write-ahead log is large. A large load
bypasses that log, so it never would. And a checkpoint frees nothing that an open transaction can still see.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from karhutla_dq.errors import log_fault
from karhutla_dq.names import quote
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs

_LEAST_BYTES = 2 * 2**20
_LONGEST_WAIT_SECONDS = 40


@dataclass
class _Usage:
    """How one catalog has grown since its last checkpoint."""

    bytes_then: int = 0
    growth: int = 0
    replaced_at: float = 0
    """When rows were last replaced or dropped. 0 if none were."""
    tolerated: int = 0
    """How much it may grow before writers wait again, once they have waited in vain."""
    patience: float = 5
    wait_until: float | None = None

    @property
    def is_due(self) -> bool:
        return self.growth > max(self.bytes_then / 4, _LEAST_BYTES)

    @property
    def is_overdue(self) -> bool:
        return self.replaced_at > 0 and self.growth > max(self.bytes_then / 2, _LEAST_BYTES, self.tolerated)


class Space:
    def __init__(self, catalogs: Catalogs, on_disk_fault: Callable[[], None]) -> None:
        self._catalogs = catalogs
        self._on_disk_fault = on_disk_fault
        self._usage: defaultdict[str, _Usage] = defaultdict(_Usage)
        self._checkpointing = threading.Lock()
        self._readings: list[float] = []
        """When each open one began."""

    def before_write(self) -> None:
        """If much waits to be freed, lets the older transactions end first. Each time that fails, it waits longer."""
        for name, usage in list(self._usage.items()):
            while usage.is_overdue and self._usage[name] is usage:
                usage.wait_until = wait_until = usage.wait_until or time.monotonic() + usage.patience
                if time.monotonic() > wait_until:
                    usage.tolerated, usage.wait_until = 2 * usage.growth, None
                    usage.patience = min(2 * usage.patience, _LONGEST_WAIT_SECONDS)
                elif not self._try_checkpoint(name):
                    time.sleep(0.02)

    def after_write(self, written: Iterable[str], with_replaced_rows: set[str]) -> None:
        """Takes names of catalogs. It never raises, since the write has been committed."""
        for name in written:
            usage = self._usage[name]
            usage.replaced_at = time.monotonic() if name in with_replaced_rows else usage.replaced_at
            try:
                usage.growth = self._catalogs.bytes_in_use(name) - usage.bytes_then
            except duckdb.Error as error:
                log_fault(f"measuring the catalog {name}", error)
            self._catalogs.seal(name).renew()
        self._free_if_due()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds a read transaction. Once that has ended, what it could see may be freed."""
        self._readings.append(began := time.monotonic())
        try:
            yield
        finally:
            self._readings.remove(began)
        self._free_if_due()

    def _free_if_due(self) -> None:
        for name, usage in list(self._usage.items()):
            if usage.is_due:
                self._try_checkpoint(name)

    def _try_checkpoint(self, name: str) -> bool:
        is_still_seen = any(began < self._usage[name].replaced_at for began in self._readings.copy())
        if is_still_seen or not self._checkpointing.acquire(blocking=False):
            return False
        try:
            with self._catalogs.cursor() as cursor:
                cursor.execute(f"CHECKPOINT {quote(name)}")
            self._usage[name] = _Usage(self._catalogs.bytes_in_use(name))
            self._catalogs.seal(name).renew()
        except duckdb.TransactionException:
            return False
        except duckdb.Error as error:  # The log still has every write.
            log_fault(f"freeing space in the catalog {name}", error)
            usage = self._usage[name]
            self._usage[name] = _Usage(usage.bytes_then + usage.growth)  # It is tried again once it has grown more.
            self._on_disk_fault()
        finally:
            self._checkpointing.release()
        return True
