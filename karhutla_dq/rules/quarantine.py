"""The three tables that a source is split into, and the two rules that check a split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.check import Check, ColumnName, FullName, Judgement, Share
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Query, Steps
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


def dated_rows(source: TableName, partition: Column | None, zone: ZoneInfo) -> Sql:
    """The split's rows: each one's event_date, whether that is its partition's, its side, and its failed rules.

    `begun` is whether the partition's day had begun when the row arrived.
    """
    if partition and partition.kind not in MOMENTS:
        raise partition.wrong_type("dates or timestamps")
    day = Sql("CAST(NULL AS DATE)")
    if partition:
        day = Sql("CASE WHEN isfinite({}) THEN {} END", partition.value, partition.day(zone))
    ingested = Column.of(INGESTED_AT, "TIMESTAMPTZ", Name(INGESTED_AT)).day(zone)
    side = "SELECT {} AS day, {}, {} AS failed_rules, {} AS set_aside FROM {}"
    parts = parts_of(source)
    sides = (
        Sql(side, day, Name(INGESTED_AT), Name(FAILED_RULES), Literal(part == parts.quarantine), Sql(part.sql))
        for part in (parts.valid, parts.quarantine)
    )
    template = (
        "SELECT coalesce(day, {}) AS event_date, day IS NOT NULL AS dated, coalesce(day <= {}, false) AS begun,"
        " set_aside, failed_rules FROM ({})"
    )
    return Sql(template, ingested, ingested, joined(" UNION ALL ", sides))


def daily_counts(rows: Sql) -> Sql:
    """Counts the valid and the quarantined rows of `dated_rows` by day, for the views and the rule on the rate."""
    return Sql(
        "SELECT event_date, bool_or(dated) AS dated, bool_or(begun) AS begun,"
        " count(*) FILTER (set_aside) AS quarantine_count, count(*) FILTER (NOT set_aside) AS valid_count"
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
        weighed = (
            Sql("SELECT {}, {} AS weight FROM {}", values, Literal(weight), Sql(each.sql))
            for weight, each in zip((1, -1, -1), self.tables, strict=True)
        )
        template = "SELECT sum(abs(balance)) FROM (SELECT sum(weight) AS balance FROM ({}) GROUP BY {})"
        (((unmatched,),),) = yield (_query(Sql(template, joined(" UNION ALL ", weighed), joined(", ", labels))),)
        return Judgement(not unmatched, {"unexpected_count": int(unmatched or 0)})


class QuarantineRate(SplitCheck):
    """Bounds the share of rows in quarantine. It observes the overall share or the newest day's, if higher."""

    says = "at most {percent}% of {source} is in quarantine, both overall and on its newest day"
    max_value: Share
    partition: ColumnName | None = None
    timezone: ZoneInfo

    @property
    def percent(self) -> str:
        return f"{self.max_value * 100:.10g}"

    @property
    def filter_columns(self) -> tuple[str, ...]:
        return (INGESTED_AT, self.partition) if self.partition else (INGESTED_AT,)

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        return {self.tables[2]: frozenset(map(fold, self.filter_columns))}

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        partition = table.column(self.partition) if self.partition else None
        days = daily_counts(dated_rows(self.tables[0], partition, self.timezone))
        # Rows that lack their partition's date count under the day of ingestion, and do not make that the newest.
        # One mistyped year must not hide the day that was just loaded, so the last day that had begun counts too.
        select = (
            f"SELECT greatest(latest, current), {RATE} FROM (SELECT arg_max({RATE}, (dated, event_date)) AS latest,"
            f" arg_max({RATE}, event_date) FILTER (begun) AS current,"
            " sum(quarantine_count) AS quarantine_count, sum(valid_count) AS valid_count FROM ({}))"
        )
        (((newest, overall),),) = yield (_query(Sql(select, days)),)
        worst = max(newest or 0.0, overall or 0.0)
        result = {"observed_value": worst, "unexpected_percent": worst * 100}
        return Judgement(worst <= self.max_value, result | {"details": {"overall": overall, "newest_day": newest}})
