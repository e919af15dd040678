"""The three tables that a source is split into, and the two rules that check a split."""

import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.amounts import has_fraction, is_mostly_numbers, is_named_as_money, size_of
from karhutla_dq.rules.check import Check, ColumnName, FullName, Judgement, Share
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Discrepancies, Query, Relations, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Name, Op, Sql, joined

FAILED_RULES, INGESTED_AT = ADDED = ("_dq_failed_rules", "_ingested_at")
ADDED_TYPES = {FAILED_RULES: "VARCHAR[]", INGESTED_AT: "TIMESTAMP WITH TIME ZONE"}
SPLIT_SUITE = "quarantine"
RATE = "quarantine_count / (quarantine_count + valid_count)"


class Parts(NamedTuple):
    tagged: TableName
    valid: TableName
    quarantine: TableName


def parts_of(source: TableName) -> Parts:
    return Parts(*(replace(source, table=f"{source.table}_{part}") for part in Parts._fields))


def source_of(table: TableName) -> TableName | None:
    """The table that one of this name would be split from."""
    stem, _, ending = table.table.rpartition("_")
    return replace(table, table=stem) if stem and fold(ending) in Parts._fields else None


def digest_of_split(files: Sequence[SuiteFile]) -> str:
    """A digest of the rules that a source with these suites is split by."""
    rules = (rule for file in files if file.suite for rule in file.suite.rules if isinstance(rule.check, RowCheck))
    return digest_of([(rule.name, rule.severity, rule.digest) for rule in rules])


def likeness(types: Mapping[str, str], *, collated: bool = True) -> tuple[Sql, list[Sql]]:
    """A select list, and its labels, on which two rows agree only if they hold the same values.

    SQL's own equality is looser: it follows a column's collation, and takes one month for 30 days and -0.0 for 0.0.
    """
    values: list[Sql] = []
    for name, type_name in types.items():
        column = Column.of(name, type_name, Name(name))
        encoded = column.kind is Kind.OTHER or (column.kind is Kind.TEXT and collated)
        if column.kind is not Kind.TEXT or not encoded:
            values.append(Name(name))
        if encoded:
            values.append(Sql("encode({})", column.text))
        if column.kind is Kind.FLOAT:
            values.append(Sql("({0} = 0 AND signbit({0}))", Name(name)))
    labels = [Sql(f"v{index}") for index in range(len(values))]
    return joined(", ", (Sql("{} AS {}", *pair) for pair in zip(values, labels, strict=True))), labels


def dated_rows(source: TableName, partition: Column | None, zone: ZoneInfo, amounts: Sequence[Column] = ()) -> Sql:
    """The split's rows: each one's event_date, whether that is its partition's, its side, and its failed rules.

    `begun` is whether the partition's day had begun when the row arrived. `amount0`, `amount1` and so on are the
    sizes of `amounts`.
    """
    if partition and partition.kind not in MOMENTS:
        raise partition.wrong_type("dates or timestamps")
    day = Sql("CAST(NULL AS DATE)")
    if partition:
        day = Sql("CASE WHEN isfinite({}) THEN {} END", partition.value, partition.day(zone))
    ingested = Column.of(INGESTED_AT, "TIMESTAMPTZ", Name(INGESTED_AT)).day(zone)
    parts = parts_of(source)

    def side(part: TableName) -> Sql:
        aside = part == parts.quarantine
        sizes = (Sql(f"{{}} AS amount{at}", size_of(each, set_aside=aside)) for at, each in enumerate(amounts))
        facts = Sql("{} AS failed_rules, {} AS set_aside", Name(FAILED_RULES), Literal(aside))
        shown = joined(", ", [facts, *sizes])
        return Sql("SELECT {} AS day, {}, {} FROM {}", day, Name(INGESTED_AT), shown, Sql(part.sql))

    template = (
        "SELECT coalesce(day, {}) AS event_date, day IS NOT NULL AS dated, coalesce(day <= {}, false) AS begun,"
        f" set_aside, failed_rules{''.join(f', amount{at}' for at in range(len(amounts)))} FROM ({{}})"
    )
    return Sql(template, ingested, ingested, joined(" UNION ALL ", map(side, (parts.valid, parts.quarantine))))


def daily_counts(rows: Sql, amounts: int = 0) -> Sql:
    """Counts the valid and the quarantined rows of `dated_rows` by day, and adds up as many of its amounts."""
    sums = "".join(
        f", sum(amount{at}) FILTER (set_aside) AS aside{at}, sum(amount{at}) AS total{at}" for at in range(amounts)
    )
    return Sql(
        "SELECT event_date, bool_or(dated) AS dated, bool_or(begun) AS begun,"
        f" count(*) FILTER (set_aside) AS quarantine_count, count(*) FILTER (NOT set_aside) AS valid_count{sums}"
        " FROM ({}) GROUP BY event_date",
        rows,
    )


def _query(select: Sql) -> Query:
    """Marks a query as reading other tables, so that it is never answered from an earlier validation."""
    return Query(select, written_by_user=(select.text,))


class SplitCheck(Check):
    """A rule about a split, which is run on its valid table."""

    known_to_gx = False
    source: FullName

    @property
    def tables(self) -> tuple[TableName, TableName, TableName]:
        source = TableName.parse(self.source)
        return source, parts_of(source).valid, parts_of(source).quarantine

    def queries(self, table: TableName) -> tuple[str, ...]:
        return tuple(f"FROM {each.sql}" for each in self.tables)


class SplitIsExact(SplitCheck):
    """Compares the values themselves, and counts each copy of a repeated row."""

    says = "the valid and the quarantined rows together are exactly those of {source}"

    def reads(self) -> None:
        return None

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        described = yield [_query(Op.DESCRIBE(Sql(each.sql))) for each in self.tables]
        types, *sides = ({row[0]: row[1] for row in rows} for rows in described)
        if any({name: kind for name, kind in side.items() if name not in ADDED} != types for side in sides):
            raise RuleError(ErrorCode.WRONG_TYPE, f"the columns of {self.source} have changed. Split it again")
        values, labels = likeness(types)

        def unmatched_in(rows_of: Relations) -> Sql:
            weighed = (
                Sql("SELECT {}, {} AS weight FROM {}", values, Literal(weight), rows_of(each))
                for weight, each in zip((1, -1, -1), self.tables, strict=True)
            )
            template = "SELECT sum(abs(balance)) FROM (SELECT sum(weight) AS balance FROM ({}) GROUP BY {})"
            return Sql(template, joined(" UNION ALL ", weighed), joined(", ", labels))

        (((unmatched,),),) = yield (Discrepancies.of(unmatched_in),)
        return Judgement(not unmatched, {"unexpected_count": int(unmatched or 0)})


class QuarantineRate(SplitCheck):
    """Bounds the share of the rows, and of each amount, that is in quarantine. It observes the highest share."""

    says = "at most {percent}% of {measures} of {source} is in quarantine, both overall and on its newest day"
    max_value: Share
    amounts: tuple[ColumnName, ...] | typing.Literal["decimals"]
    """It has no default, so that the result of a runner that knows nothing of amounts does not cover this rule."""
    partition: ColumnName | None = None
    timezone: ZoneInfo

    @property
    def percent(self) -> str:
        return f"{self.max_value * 100:.10g}"

    @property
    def filter_columns(self) -> tuple[str, ...]:
        return (INGESTED_AT, self.partition) if self.partition else (INGESTED_AT,)

    @property
    def measures(self) -> str:
        amounts = ["each decimal amount"] if self.amounts == "decimals" else self.amounts
        return " and of ".join(["the rows", *amounts])

    @property
    def subjects(self) -> tuple[str, ...]:
        return () if self.amounts == "decimals" else self.amounts

    def reads(self) -> frozenset[str] | None:
        return None if self.amounts == "decimals" else super().reads()

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        return {self.tables[2]: frozenset(map(fold, (*self.filter_columns, *self.subjects)))}

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        partition = table.column(self.partition) if self.partition else None
        amounts = yield from self._amounts(table)
        days = daily_counts(dated_rows(self.tables[0], partition, self.timezone, amounts), len(amounts))
        fractions = [("quarantine_count", "(quarantine_count + valid_count)")]
        fractions += [(f"coalesce(aside{at}, 0)", f"total{at}") for at in range(len(amounts))]
        select = ", ".join(_shares(*fraction) for fraction in fractions)
        ((found,),) = yield (_query(Sql(f"SELECT {select} FROM ({{}})", days)),)
        # Rounded, so that the error of adding up doubles does not take an exact 5% over the limit.
        shares = [round(share or 0.0, 12) for share in found]
        worst = max(shares)
        place = shares.index(worst) // 2
        details = {"overall": shares[2 * place + 1], "newest_day": shares[2 * place]}
        result = {"observed_value": worst, "unexpected_percent": worst * 100, "details": details}
        return Judgement(worst <= self.max_value, result | ({"amount": amounts[place - 1].name} if place else {}))

    def _amounts(self, table: Table) -> Steps[list[Column]]:
        if self.amounts != "decimals":
            return [table.column(name) for name in self.amounts]
        columns = [table.column(name) for name in table.types if name not in ADDED]
        # A currency with no cents is read as integers, so only its name shows it to be money.
        named = {column.name for column in columns if is_named_as_money(column.name)}
        amounts = [
            column
            for column in columns
            if column.kind is Kind.DECIMAL or (column.kind in (Kind.INTEGER, Kind.FLOAT) and column.name in named)
        ]
        # One bad value may be all that kept a file's column from being read as decimals.
        texts = [column for column in columns if column.type == "VARCHAR"]
        fractions = yield [Discrepancies.of(partial(self._fractions_in, column)) for column in texts]
        if texts := [
            column for column, ((found,),) in zip(texts, fractions, strict=True) if found or column.name in named
        ]:
            tests = joined(", ", map(is_mostly_numbers, texts))
            ((answers,),) = yield (_query(Sql("SELECT {} FROM {}", tests, Sql(self.tables[0].sql))),)
            amounts += [column for column, is_amount in zip(texts, answers, strict=True) if is_amount]
        return amounts

    def _fractions_in(self, column: Column, rows_of: Relations) -> Sql:
        return Sql("SELECT count(*) FROM {} WHERE {}", rows_of(self.tables[0]), has_fraction(column))


def _shares(part: str, whole: str) -> str:
    """Two aggregates over `daily_counts`: the share on the newest day, and overall. Nothing of nothing is 0."""
    daily = f"coalesce({part} / nullif({whole}, 0), 0)"
    # Rows that lack their partition's date count under the day of ingestion, and do not make that the newest.
    # One mistyped year must not hide the day that was just loaded, so the last day that had begun counts too.
    newest = f"greatest(arg_max({daily}, (dated, event_date)), arg_max({daily}, event_date) FILTER (begun))"
    return f"{newest}, sum({part}) / nullif(sum({whole}), 0)"
