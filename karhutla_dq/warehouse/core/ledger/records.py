"""What a kind of ledger record is."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from karhutla_dq.warehouse.core.archive.chain import Sealed
from karhutla_dq.warehouse.core.archive.index import Summary


@dataclass(frozen=True, eq=False)
class RecordType:
    """Each kind is a signed chain in the archive, with an index.

    To add one, list it in `ledger.RECORD_TYPES`. Backups, `archive verify` and the audit trail then cover it.
    """

    chain: str
    """The name of its folder in the archive."""
    schema: pa.Schema
    """The columns of its index."""
    absorb: Callable[[Summary, Sealed], pa.Table]
    """Adds one object to the index's summary, and gives its rows in `schema`. It must never fail."""
    id_column: str
    """The column by which a report's evidence cites a record."""
    about_reports: bool = False
    """True if a record matters only to the reports whose ids it holds. `prune` then removes it with them."""
