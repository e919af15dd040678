"""Finds the tags and the masked values that each column receives from a statement that writes it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import pyarrow as pa

from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.sql.select import ForbiddenSQL
from karhutla_dq.warehouse.core.access.governor import Governed, Governor, Unmasked
from karhutla_dq.warehouse.core.access.masked_use import MaskedColumns, Misuse
from karhutla_dq.warehouse.core.access.masks import masks_of, tag_sources_of, tags_in
from karhutla_dq.warehouse.core.access.tag_flow import tag_sources_written, with_values
from karhutla_dq.warehouse.core.catalog.changes import Changes
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import (
    CarriedTags,
    TableVersion,
    TagSources,
    masked_among,
    without_masks,
)


class ReceivedTags:
    def __init__(
        self,
        transaction: Transaction,
        changes: Changes,
        governor: Governor,
        new_governor: Callable[[], Governor],
        new_unmasked: Callable[[], Unmasked],
    ) -> None:
        """`governor` is the statement's own, and knows what it reads."""
        self._transaction, self._changes, self._governor = transaction, changes, governor
        self._new_governor, self._new_unmasked = new_governor, new_unmasked

    def masks(
        self,
        sql: str,
        govern: Callable[[Governor], Governed],
        parameters: pa.Table | None,
        target: TableVersion | None = None,
        building: TableName | None = None,
    ) -> Callable[[int], TagSources]:
        """The masked values that each written column receives, by its position.

        A misuse of one refuses the declared table that it is `building`. Ad-hoc SQL runs, and marks every column.
        """
        transaction = self._transaction
        read = MaskedColumns.of(
            transaction, transaction.access, map(self._changes.current, self._governor.read.values())
        )
        if target and target.table not in read.by_table:  # A write meets its target's stored values.
            read = read.with_copies_in(self._changes.current(target))
        texts = [sql, *self._governor.views]
        try:
            written = read.follow(
                transaction, texts, lambda: with_values(transaction, govern(self._new_unmasked()), parameters)
            )
        except Misuse as misuse:
            if building:
                if not misuse.followed:  # A mistake in the SQL says more.
                    transaction.run(f"DESCRIBE {govern(self._new_governor()).sql}")
                step = misuse.next_step(transaction.access.caller.identity, in_report=False)
                raise Refused(Status.PERMISSION_DENIED, f"The SQL of {building} {misuse.cause}. {step}") from None
            marks = frozenset({replace(misuse.value, copied=True, miscomputed=True)})
            return lambda _: marks
        return lambda place: frozenset(
            replace(each, copied=True) for each in masked_among(written.get(place, frozenset()))
        )

    def tags(
        self, governed: Governed, parameters: pa.Table | None, target: TableVersion | None = None
    ) -> Callable[[int], TagSources]:
        """The tags that each written column receives, by its position. A value that is read masked brings none."""
        transaction = self._transaction
        sources = {}
        for stored in map(self._changes.current, [*self._governor.read.values(), *filter(None, [target])]):
            masks = masks_of(transaction, stored)
            sources[stored.table] = [
                frozenset() if name in masks else without_masks(tag_sources_of(transaction, stored, name))
                for name in map(fold, stored.columns)
            ]
        everything: TagSources = frozenset().union(*(held for columns in sources.values() for held in columns))
        tags = ", ".join(sorted(tags_in(transaction.access, everything)))
        for query in self._governor.pivot_queries if tags else ():
            for tag in sorted(
                tags_in(transaction.access, (tag_sources_written(transaction, query, sources) or [everything])[0])
            ):
                raise ForbiddenSQL(f"This PIVOT would turn values tagged {tag} into column names, which no mask hides")
        try:
            written = (
                tag_sources_written(transaction, with_values(transaction, governed, parameters), sources)
                if everything
                else {}
            )
        except DataError:
            if tags:
                raise
            written = None  # if the mistake is the statement's own, running it will say so
        if written is None and tags:
            raise ForbiddenSQL(
                f"This statement reads values tagged {tags}, and which columns receive them is not certain. "
                "Split it into simpler statements"
            )
        return lambda place: everything if written is None else written.get(place, frozenset())


def by_column(columns: Iterable[str], *sources_at: Callable[[int], TagSources]) -> CarriedTags:
    """What each folded column receives, from functions that give it by position."""
    received = ((name, frozenset().union(*(each(place) for each in sources_at))) for place, name in enumerate(columns))
    return {fold(name): held for name, held in received if held}
