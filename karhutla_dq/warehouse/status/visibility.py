"""Keeps the tables that a caller may not read, and counts of their rows, out of what is shown to people."""

import re
from collections.abc import Iterable
from typing import TypeVar

from karhutla_dq.names import TableName
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.origins import Write
from karhutla_dq.protocol.status import ListReadable, ReadableTables
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.warehouse.core.access.grants import Access

ANOTHER_TABLE = "another table"
_WITHHELD = "Withheld, since you may not read every row of the table."

AnyWaiver = TypeVar("AnyWaiver", bound=Waiver)


def waiver_for(access: Access, waiver: AnyWaiver) -> AnyWaiver:
    """What was found, and what is covered, count the whole table's rows. An auditor has both in each manifest."""
    if waiver.kind == "day" or AUDITOR in access.roles or access.sees_whole(waiver.table):
        return waiver
    return waiver.model_copy(update={"found": _WITHHELD, "covers": _WITHHELD})


def write_for(access: Access, table: TableName, write: Write) -> Write:
    """The rows set aside stay counted, or a flawed table would look sound. The history has that count too."""
    return write if AUDITOR in access.roles or access.sees_whole(table) else write.model_copy(update={"rows": None})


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
