"""A table of a catalog on another engine. The runner reads it there, and the warehouse vouches for its snapshot."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from karhutla_dq.backends.catalog import Catalog
from karhutla_dq.backends.open import open_catalog
from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.tables import TableState


@contextmanager
def remote_dataset(project: Project, state: TableState, reads: Mapping[TableName, str]) -> Iterator[Dataset]:
    """Refuses unless the table, and the others in `reads`, have the snapshots that the warehouse gave."""
    table, declared = state.table, project.dbt_tables
    if state.rows is None:
        reason = f"This user has a row filter on {table}, and that cannot be honoured on another engine"
        raise Refused(Status.PERMISSION_DENIED, f"{reason}. Validate as one who has none")
    with open_catalog(table.key[0], project.sources[table.key[0]]) as source:
        try:
            for name, snapshot_id in {table: state.snapshot_id, **reads}.items():
                # A view has no fingerprint, unless it is dbt's.
                if name.key[0] == table.key[0] and (name in declared or not source.view(source.require(name.parts))):
                    _require_same(source, name, snapshot_id)
        except QueryError as error:
            raise DataError(f"{table} cannot be read: {error}") from None
        yield source.dataset(source.require(table.parts), str(table))


def _require_same(source: Catalog, table: TableName, snapshot_id: str) -> None:
    """Refuses unless the runner sees the version that the warehouse saw. A transactional source then keeps to it."""
    if source.version(table).snapshot_id != snapshot_id:
        causes = "changed during validation, or config/sources.yaml leads this runner to other rows than the warehouse"
        raise Refused(Status.FAILED_PRECONDITION, f"{table} {causes}", Code.SNAPSHOT_CHANGED)
