"""Keeps the tables that a caller may not read out of what is shown to people."""

import re
from collections.abc import Iterable

from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.status import ListReadable, ReadableTables
from karhutla_dq.warehouse.core.access.grants import Access

ANOTHER_TABLE = "another table"


def readable(access: Access, request: ListReadable) -> ReadableTables:
    return ReadableTables(tables=list(filter(access.may_read, request.tables)))


class HiddenTables:
    """The project's tables that the caller may not read, and any that are added."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._names: set[str] = set()
        self.add(access.declared_tables)

    def add(self, tables: Iterable[TableName]) -> None:
        self._names.update(str(table) for table in tables if not self._access.may_read(table))

    def out_of(self, message: str) -> str:
        """The message, with none of their names."""
        lowered = message.lower()
        for name in sorted((name for name in self._names if name.lower() in lowered), key=len, reverse=True):
            message = re.sub(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", ANOTHER_TABLE, message)
        return message

    def problems(self, problems: Iterable[GateProblem]) -> list[GateProblem]:
        """Those of hidden tables become one, which tells neither the table nor what is wrong with it."""
        return list(dict.fromkeys(map(self._problem, problems)))

    def _problem(self, problem: GateProblem) -> GateProblem:
        if self.out_of(problem.table) == ANOTHER_TABLE:
            cause = "A table behind it, which you may not read, is not in order"
            return GateProblem.of(ANOTHER_TABLE, Reason.UNKNOWN, cause, "Ask someone who may read them all.")
        words = {"message": self.out_of(problem.message), "next_step": self.out_of(problem.next_step)}
        return problem.model_copy(update=words)
