"""The rule types of the suite "dbt". Their SQL is in the dialect of dbt's database, and runs as it is written."""

from collections.abc import Iterator

from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.rules.check import Check, FullName, Judgement, parse_number
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Query, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.nodes import Sql

# A sum of floats depends on the order of its terms. These shares of a value are put down to that.
_NOISE = {"DOUBLE": "1e-12", "FLOAT": "2.5e-7"}
_FLOATS = {"DOUBLE": "float8", "FLOAT": "float4"}  # as both databases spell them


def _query(statement: str) -> Query:
    return Query(Sql(statement), written_by_user=(statement,))


class DbtCheck(Check):
    known_to_gx = False
    row_condition: None = None

    sql: str = ""
    problem: str | None = None
    """Why there is no SQL. The rule is then an error."""

    @property
    def has_users_sql(self) -> bool:
        return True

    @property
    def judges_batches(self) -> bool:
        return False

    def reads(self) -> None:
        return None

    def failing_rows(self, table: Table) -> Query:
        """The rows that tell why it failed."""
        raise NotImplementedError

    def _require_sql(self) -> None:
        if self.problem:
            raise RuleError(ErrorCode.BAD_ARGUMENT, self.problem)


class DbtTest(DbtCheck):
    """Counts the failures as dbt does, and fails if they are above `max_value` or else meet `fails_if`."""

    title: str
    fail_calc: str = "count(*)"
    max_value: int | None = None
    fails_if: str = "!= 0"

    def describe(self) -> str:
        condition = self.fails_if if self.max_value is None else f"> {self.max_value}"
        is_plain = (self.fail_calc, self.max_value) == ("count(*)", 0)
        words = self.title if is_plain else f"{self.title}, which fails if {self.fail_calc} {condition}"
        return f"{words}. {self.problem}" if self.problem else words

    @property
    def _counting(self) -> str:
        condition = self.fails_if if self.max_value is None else f"> {self.max_value}"
        figures = f"{self.fail_calc} AS failures, {self.fail_calc} {condition} AS fails"
        return f"SELECT {figures} FROM (\n{self.sql}\n) AS dbt_internal_test"

    def queries(self, table: TableName) -> tuple[str, ...]:
        return () if self.problem else (self._counting,)

    def failing_rows(self, table: Table) -> Query:
        return _query(f"SELECT * FROM (\n{self.sql}\n) AS dbt_internal_test")

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        self._require_sql()
        (rows,) = yield (_query(self._counting),)
        if len(rows) != 1 or None in rows[0]:
            raise RuleError(ErrorCode.NO_DATA, f"its fail_calc, {self.fail_calc}, must give one number")
        ((failures, fails),) = rows
        return Judgement(not fails, {"observed_value": parse_number(str(failures))})


class DbtModel(DbtCheck):
    """A model holds the rows that its SQL gives on its inputs as they are now. It observes how many differ."""

    table: FullName
    current: str | None = None
    """For a snapshot, the condition that its current rows meet."""
    keeps_deleted: bool = False
    """True if it may also hold rows that its SQL no longer gives."""
    only: tuple[str, ...] | None = None
    """The folded names of the columns to compare, if not all."""
    ignored: tuple[str, ...] = ()
    """The columns that stamp a row with its build, and that no later query could give again."""
    has_contract: bool = False
    """True if dbt casts what its SQL gives to declared types."""

    def describe(self) -> str:
        advice = "If not, build it again with dbt, and an incremental model with --full-refresh"
        return f"it holds the rows that its SQL gives now. {self.problem or advice}"

    @property
    def _stored(self) -> str:
        return f"SELECT * FROM {TableName.parse(self.table).sql}" + (f" WHERE {self.current}" if self.current else "")

    def queries(self, table: TableName) -> tuple[str, ...]:
        return () if self.problem else (f"SELECT * FROM (\n{self.sql}\n) AS built, ({self._stored}) AS stored",)

    def failing_rows(self, table: Table) -> Query:
        return _query(self._differences(table))

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        self._require_sql()
        differing = "coalesce(sum(greatest(abs(karhutla_surplus), 1)), 0)"
        (((count,),),) = yield (_query(f"SELECT {differing} FROM ({self._differences(table)}) AS differing"),)
        return Judgement(count == 0, {"observed_value": int(count)})

    def _compared(self, table: Table) -> Iterator[tuple[str, str]]:
        for name, kind in table.types.items():
            if fold(name) not in self.ignored and (self.only is None or fold(name) in self.only):
                yield quote(name), kind

    def _differences(self, table: Table) -> str:
        """Each row that differs, with how many more of it the table has than the SQL gives."""
        columns = dict(self._compared(table))
        values = [f"{self._comparable(name, kind)} AS {name}" for name, kind in columns.items()]
        stored, built = (", ".join([f"{side} AS karhutla_side", *values]) for side in (1, -1))
        both = (
            f"SELECT {stored} FROM ({self._stored}) AS stored UNION ALL SELECT {built} FROM (\n{self.sql}\n) AS built"
        )
        floats = {name: _NOISE[kind] for name, kind in columns.items() if kind in _NOISE}
        keys = [_float_class(name) if name in floats else name for name in columns]
        differs = ["sum(karhutla_side) <> 0"]
        for name, noise in floats.items():
            differs.append(
                f"max({_finite(name)}) - min({_finite(name)}) > {noise} * max(greatest(abs({_finite(name)}), 1))"
            )
        if floats:
            both = _paired(_unmatched(both, list(columns)), keys, list(floats))
            keys.append("karhutla_pair")
        having = f"({' OR '.join(differs)})" + " AND min(karhutla_side) < 0" * self.keeps_deleted
        grouped = f" GROUP BY {', '.join(keys)}" if keys else ""
        shown = (f"min({name}) AS {name}" if name in floats else name for name in columns)
        selected = ", ".join(["sum(karhutla_side) AS karhutla_surplus", *shown])
        return f"SELECT {selected} FROM ({both}) AS sides{grouped} HAVING {having}"

    def _comparable(self, name: str, kind: str) -> str:
        if kind_of(kind) in (Kind.TEXT, Kind.OTHER):  # PostgreSQL cannot group some types, such as json.
            return f"CAST({name} AS text)"
        # With no contract, a cast would hide that the table has rounded what its SQL gives.
        if not (self.has_contract or kind in _FLOATS) or kind == "DECIMAL(38,18)":  # or PostgreSQL's bare numeric
            return name
        return f"CAST({name} AS {_FLOATS.get(kind, kind)})"


def _unmatched(sides: str, columns: list[str]) -> str:
    """The rows that are left once each has cancelled an equal one of the other side."""
    listed = ", ".join(columns)
    copy = f"row_number() OVER (PARTITION BY karhutla_side, {listed})"
    numbered = f"SELECT *, {copy} AS karhutla_copy FROM ({sides}) AS sides"
    return (
        f"SELECT min(karhutla_side) AS karhutla_side, {listed} FROM ({numbered}) AS numbered "
        f"GROUP BY {listed}, karhutla_copy HAVING count(*) = 1"
    )


def _paired(sides: str, keys: list[str], floats: list[str]) -> str:
    """Numbers each side's rows of one key in the order of their floats, which are first compared without noise."""
    rough = (f"sign({each}) * floor(ln(1 + abs({each})) * 1e6)" for each in map(_finite, floats))
    window = f"PARTITION BY karhutla_side, {', '.join(keys)} ORDER BY {', '.join([*rough, *floats])}"
    return f"SELECT *, row_number() OVER ({window}) AS karhutla_pair FROM ({sides}) AS unpaired"


def _finite(name: str) -> str:
    return f"CASE WHEN abs({name}) < CAST('Infinity' AS float8) THEN CAST({name} AS float8) END"


def _float_class(name: str) -> str:
    """The same for all finite values, and different for NULL, NaN and each infinity."""
    return f"CASE WHEN {_finite(name)} IS NULL THEN CAST({name} AS text) ELSE 'finite' END"
