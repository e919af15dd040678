"""The one list of back ends, and what each can do. Their code is in `karhutla_dq.backends`, imported only when used.

To add one, write a module with a subclass of `backends.catalog.Catalog`, and add it to `BACKENDS`.
"""

import os
from dataclasses import dataclass
from typing import Literal

Binding = Literal["write_log", "fingerprint", "version"]
"""What ties a verdict to a table's rows: the warehouse's log of writes, a hash of them all, or the table's metadata."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    """It is part of each fingerprint, so it never changes."""
    opener: str = ""
    """The class or function that connects to it, as `module:name`."""
    schemes: tuple[str, ...] = ()
    """The URL schemes that choose it."""
    pushes_down: bool = True
    """True if rules read the rows where they are. False if they read a temporary copy."""
    lanes: int = 1
    """How many queries it takes at once."""
    transactional: bool = False
    """True if all the queries of one connection see the same rows."""
    binding: Binding | None = None
    """None if its tables cannot be gated."""
    grammar: str = "duckdb"
    """The SQL that users write for it, as `sql.remote_select` names it."""
    default_catalog: tuple[str, ...] | None = ()
    """What goes before `schema.table` if a source sets no `catalog`. None if it may not set one."""


DUCKDB = Backend(name="duckdb", lanes=max(2, min(os.cpu_count() or 1, 4)), transactional=True, binding="write_log")
"""The warehouse's own tables, and files and frames. It has no URL."""
COPIES = Backend(name="copies", opener="karhutla_dq.backends.copies:open_database", pushes_down=False)
"""Any URL that no other back end takes is left to SQLAlchemy."""

BACKENDS = [
    DUCKDB,
    COPIES,
    Backend(
        name="postgres",
        opener="karhutla_dq.backends.postgres:PostgresSource",
        schemes=("postgresql", "postgres"),
        transactional=True,
        binding="fingerprint",
        grammar="postgres",
        default_catalog=None,
    ),
    Backend(
        name="spark",
        opener="karhutla_dq.backends.spark:SparkSource",
        schemes=("sc",),
        lanes=8,  # a query mostly waits for the cluster to plan and schedule it
        binding="fingerprint",
        grammar="spark",
        default_catalog=("spark_catalog",),
    ),
    Backend(
        name="flight",
        opener="karhutla_dq.backends.flight:FlightSource",
        schemes=("grpc", "grpc+tcp", "grpc+tls"),
        binding="fingerprint",
    ),
]


def backend_for(scheme: str) -> Backend:
    return next((backend for backend in BACKENDS if scheme in backend.schemes), COPIES)
