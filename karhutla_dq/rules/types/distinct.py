"""The set of a column's distinct values."""

from typing import Any, ClassVar

from karhutla_dq.rules.check import ColumnCheck, Judgement, Member
from karhutla_dq.rules.metrics import Query, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.nodes import Literal, Sql, all_of, untrue

_MOST_MODES = 1000


def value_counts(table: Table, column: Column, *conditions: Sql) -> Sql:
    """A relation with one row for each distinct value: `v`, and its number of rows, `n`."""
    where = all_of(table.selected, column.present, *conditions)
    template = "(SELECT {} AS v, count(*) AS n FROM {} WHERE {} GROUP BY 1) AS counted"
    return Sql(template, column.value, table.relation, where)


class SetCheck(ColumnCheck):
    forbids_others: ClassVar[bool]
    needs_all: ClassVar[bool]

    value_set: tuple[Member, ...] | None

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column, wanted = table.column(self.column), list(dict.fromkeys(self.value_set or ()))
        few = detail.partial_unexpected_count if detail.examples != 0 else 0
        faults: dict[str, tuple[int, list[Any]]] = {}
        if self.forbids_others and self.value_set is not None:
            others = value_counts(table, column, untrue(column.is_in(wanted)))
            (((count,),),) = yield (Query(Sql("SELECT count(*) FROM {}", others)),)
            first = Query(Sql("SELECT v FROM {} ORDER BY v LIMIT {}", others, Literal(few)))
            (rows,) = (yield (first,)) if few and count else ([],)
            faults["unexpected"] = count, [value for (value,) in rows]
        if self.needs_all:
            column = column.as_type_of(wanted[0] if wanted else None)
            (rows,) = yield (Query(Sql("SELECT v FROM {}", value_counts(table, column, column.is_in(wanted)))),)
            held = {value for (value,) in rows}
            absent = [value for value in wanted if column.coerce(value) not in held]
            faults["missing"] = len(absent), absent
        result: dict[str, Any] = {"observed_value": None} | {f"{kind}_count": n for kind, (n, _) in faults.items()}
        if few:
            result |= {f"partial_{kind}_list": values[:few] for kind, (_, values) in faults.items()}
        return Judgement(not any(count for count, _ in faults.values()), result)


class ExpectColumnDistinctValuesToBeInSet(SetCheck):
    says = "{column} holds no value but {value_set}"
    forbids_others, needs_all = True, False


class ExpectColumnDistinctValuesToContainSet(SetCheck):
    says = "{column} holds each of {value_set}"
    forbids_others, needs_all = False, True


class ExpectColumnDistinctValuesToEqualSet(SetCheck):
    says = "{column} holds exactly {value_set}"
    forbids_others, needs_all = True, True


class ExpectColumnMostCommonValueToBeInSet(ColumnCheck):
    """A tie fails, unless `ties_okay`."""

    says = "the commonest value of {column} is one of {value_set}"
    value_set: tuple[Member, ...] | None
    ties_okay: bool = False

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = table.column(self.column)
        allowed = Column(column.name, column.type, column.kind, Sql("v"), column.inferred).is_in(self.value_set or ())
        ranked = Sql("SELECT v, n, max(n) OVER () AS most FROM {}", value_counts(table, column))
        hits = Sql("count(CASE WHEN {} THEN 1 END) OVER ()", allowed)
        template = "SELECT v, {} FROM ({}) AS ranked WHERE n = most ORDER BY v LIMIT {}"
        (modes,) = yield (Query(Sql(template, hits, ranked, Literal(_MOST_MODES))),)
        success = bool(modes) and modes[0][1] > 0 and (self.ties_okay or len(modes) == 1)
        return Judgement(success, {"observed_value": [value for value, _ in modes]})
