"""Keeps the tables that a caller may not read, and counts of their rows, out of what is shown to people."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from karhutla_dq.errors import KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.origins import Write
from karhutla_dq.protocol.status import ListReadable, ReadableTables
from karhutla_dq.protocol.waivers import Waiver, WaiverPreview
from karhutla_dq.rules.rule import Rule
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.access.grants import Access

ANOTHER_TABLE = "another table"
_WITHHELD = "Withheld, since you may not read every row of the table."

AnyWaiver = TypeVar("AnyWaiver", bound=Waiver)


def waiver_for(access: Access, waiver: AnyWaiver) -> AnyWaiver:
    """What was found, and what is covered, count the whole table's rows. An auditor has both in each manifest."""
    if waiver.kind == "day" or AUDITOR in access.roles or access.sees_whole(waiver.table):
        return waiver
    return waiver.model_copy(update={"found": _WITHHELD, "covers": _WITHHELD})


def preview_for(access: Access, preview: WaiverPreview) -> WaiverPreview:
    """The digest does not cover the rule's words, so the preview can still be signed."""
    for suite in (file.suite for file in access.project.suites.of(preview.table) if file.suite):
        for rule in suite.rules:
            if preview.demand and (suite.name, rule.name) == (preview.suite, preview.what):
                demand = HiddenTables(access).out_of_rule(preview.table, rule, preview.demand)
                return preview.model_copy(update={"demand": demand})
    return preview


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

    def out_of_rule(self, table: TableName, rule: Rule, words: str) -> str:
        """Words about one of a table's rules. They may spell what it reads as SQL does: in quotes, or in short."""
        read = set(rule.check.reads_elsewhere())
        with suppress(KarhutlaError):  # Its SQL cannot run, and the rule's result says so.
            read.update(name for query in rule.queries(table) for name in parse_select(query).tables)
        hidden = sorted(name for name in read if not self._access.may_read(name))
        self.add(hidden)
        # Beside a full name, the short one is that of a column.
        spelled_otherwise = [name for name in hidden if rule.check.has_users_sql or str(name) not in words]
        for name in spelled_otherwise:
            catalog, schema, own = (f'"?{re.escape(part)}"?' for part in name.key)
            words = re.sub(rf'(?i)(?<![\w."])({catalog}\.)?({schema}\.)?{own}(?![\w"])', ANOTHER_TABLE, words)
        return self.out_of(words)

    def problems(self, problems: Iterable[GateProblem]) -> list[GateProblem]:
        """Those of hidden tables become one, which tells neither the table nor what is wrong with it."""
        return list(dict.fromkeys(map(self._problem, problems)))

    def _problem(self, problem: GateProblem) -> GateProblem:
        if self.out_of(problem.table) == ANOTHER_TABLE:
            cause = "A table behind it, which you may not read, is not in order"
            return GateProblem.of(ANOTHER_TABLE, Reason.UNKNOWN, cause, "Ask someone who may read them all.")
        words = {"message": self.out_of(problem.message), "next_step": self.out_of(problem.next_step)}
        return problem.model_copy(update=words)
