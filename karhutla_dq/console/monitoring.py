"""Quality over time, read from the four monitoring views as the visitor."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from karhutla_dq.console import charts
from karhutla_dq.console.visitor import Visit
from karhutla_dq.names import TableName
from karhutla_dq.protocol.status import GetMonitored, Monitored, MonitoredTable, QuarantineStanding
from karhutla_dq.sql.nodes import Literal

VIEWS = ("dq_quarantine_rate", "dq_quarantine_summary", "dq_referential_orphans", "dq_expectations_summary")
_CHARTED_SOURCES, _LISTED_RULES = 3, 10


@dataclass
class SourceRates:
    monitored: MonitoredTable
    verdict: QuarantineStanding
    figures: dict[str, Any]
    """Of the chosen period. It is empty if the visitor's view has none."""
    chart: charts.Chart | None = None

    @property
    def order(self) -> tuple[bool, bool, float]:
        highest = max(self.figures.get("rate", 0), self.figures.get("overall", 0))
        return self.verdict.state != "failed", self.verdict.state == "passed", self.verdict.max_rate - highest


@dataclass(frozen=True)
class MonitoringQuery:
    """Reads the monitoring views for one table or all, from a given day or from the start."""

    visit: Visit
    monitored: Monitored
    only: MonitoredTable | None
    since: date | None

    @classmethod
    def of(cls, visit: Visit, table: TableName | None, since: date | None) -> Self:
        """A table that a split made stands for its source, under which the views have its figures."""
        monitored = visit.warehouse.call(GetMonitored(table=table))
        return cls(visit, monitored, monitored.tables[0] if table else None, since)

    def rows_of(self, view: str, *, charted: bool = True) -> str:
        """A FROM clause for the view's matching rows. With `charted`, a day that Python cannot hold is NULL."""
        conditions = ["true", *([f"event_date >= DATE '{self.since}'"] if self.since else [])]
        if self.only and view == "dq_expectations_summary":
            conditions.append(f"lower(table_name) = lower({Literal(str(self.only.table)).text})")
        elif self.only:
            conditions.append(f"lower(source) = lower({Literal(self.only.source).text})")
        day = f"if(event_date BETWEEN '{date.min}' AND '{date.max}', event_date, NULL)" if charted else "event_date"
        rows = f"SELECT * REPLACE ({day} AS event_date) FROM warehouse.main.{view} WHERE {' AND '.join(conditions)}"
        return f"FROM ({rows})"

    def figures(self) -> dict[str, Any]:
        tables = self.monitored.tables
        aside = f"SELECT event_date, sum(quarantine_count)::BIGINT AS n {self.rows_of('dq_quarantine_summary')}"
        failed = self.rows_of("dq_expectations_summary")
        if parts := [f"lower({Literal(str(name)).text})" for name in self.monitored.counted_twice]:
            failed = f"FROM ({failed} WHERE lower(table_name) NOT IN ({', '.join(parts)}))"
        return {
            "table": str(self.only.table) if self.only else "",
            "tables_by_source": {each.source: each.table for each in tables},
            "withheld": [each.table for each in tables if each.withheld],
            "sources": self._rates(),
            "aside": _chart(self.visit.rows(f"{aside} GROUP BY ALL")),
            "orphans": self._by_rule(self.rows_of("dq_referential_orphans"), "source", "check_name", "orphan_count"),
            "failed": self._by_rule(failed, "table_name", "expectation_name", "failed_records"),
        }

    def _rates(self) -> list[SourceRates]:
        """Each quarantine: those that do not pass first, then the nearest to its limit. The first few get a chart."""
        found = self.visit.warehouse.query(f"""
            SELECT source, max(event_date) AS day, arg_max(quarantine_rate, event_date) AS rate,
                   max(quarantine_rate) AS worst, arg_max(event_date, (quarantine_rate, event_date)) AS worst_day,
                   sum(quarantine_count)::BIGINT AS aside,
                   sum(quarantine_count) / sum(quarantine_count + valid_count) AS overall,
                   list(event_date ORDER BY event_date) AS days, list(quarantine_rate ORDER BY event_date) AS rates
            {self.rows_of("dq_quarantine_rate")} GROUP BY ALL HAVING day IS NOT NULL""").read_all()
        rows = found.drop_columns(["days", "rates"]).to_pylist()
        figures = {row["source"]: row | {"place": place} for place, row in enumerate(rows)}
        sources = [
            SourceRates(each, each.quarantine, figures.get(each.source, {}))
            for each in self.monitored.tables
            if each.quarantine
        ]
        sources.sort(key=lambda each: each.order)
        for source in [each for each in sources if each.figures][:_CHARTED_SOURCES]:
            days, rates = (found[column][source.figures["place"]].as_py() for column in ("days", "rates"))
            dated = {day: rate for day, rate in zip(days, rates, strict=True) if day}
            source.chart = charts.by_day(dated, source.verdict.max_rate)
        return sources

    def _by_rule(self, among: str, table: str, rule: str, count: str) -> dict[str, Any]:
        """The worst rules, and the total of each day, in one reading of the view."""
        rows = self.visit.rows(f"""
            SELECT {table} AS table, {rule} AS rule, event_date, sum({count})::BIGINT AS n, max(event_date) AS last_day,
                   count(*) OVER (PARTITION BY {rule} IS NULL) AS among
            {among} WHERE {count} > 0 GROUP BY GROUPING SETS (({table}, {rule}), (event_date))
            QUALIFY {rule} IS NULL
                 OR row_number() OVER (PARTITION BY {rule} IS NULL ORDER BY n DESC, {table}, {rule}) <= {_LISTED_RULES}
            ORDER BY n DESC, 1, 2""")
        return {"rules": [row for row in rows if row["rule"] is not None], "chart": _chart(rows)}


def _chart(rows: list[dict[str, Any]]) -> charts.Chart | None:
    days = {row["event_date"]: row["n"] for row in rows if row["event_date"]}
    return charts.by_day(days) if days else None
