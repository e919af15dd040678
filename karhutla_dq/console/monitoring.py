"""Quality over time, read from the four monitoring views as the visitor."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from karhutla_dq.console import charts
from karhutla_dq.console.visitor import Visit
from karhutla_dq.names import TableName
from karhutla_dq.sql.nodes import Literal

VIEWS = ("dq_quarantine_rate", "dq_quarantine_summary", "dq_referential_orphans", "dq_expectations_summary")
_CHARTED_SOURCES, _LISTED_RULES = 3, 10


@dataclass(frozen=True)
class MonitoringQuery:
    """Reads the monitoring views for one table or all, from a given day or from the start."""

    visit: Visit
    table: TableName | None
    since: date | None

    def rows_of(self, view: str, *, charted: bool = True) -> str:
        """A FROM clause for the view's matching rows. With `charted`, a day that Python cannot hold is NULL."""
        conditions = ["true", *([f"event_date >= DATE '{self.since}'"] if self.since else [])]
        if self.table and view == "dq_expectations_summary":
            conditions.append(f"lower(table_name) = lower({Literal(str(self.table)).text})")
        elif self.table:
            source = Literal(self.visit.project.declared.source_name(self.table)).text
            conditions.append(f"lower(source) = lower({source})")
        day = f"if(event_date BETWEEN '{date.min}' AND '{date.max}', event_date, NULL)" if charted else "event_date"
        rows = f"SELECT * REPLACE ({day} AS event_date) FROM warehouse.main.{view} WHERE {' AND '.join(conditions)}"
        return f"FROM ({rows})"

    def figures(self) -> dict[str, Any]:
        declared = self.visit.project.declared
        watched = [name for name, config in declared.tables.items() if config.quarantine or config.references]
        tables = {declared.source_name(name): name for name in watched}
        limits = {key: each.max_rate for key, name in tables.items() if (each := declared.tables[name].quarantine)}
        aside = f"SELECT event_date, sum(quarantine_count)::BIGINT AS n {self.rows_of('dq_quarantine_summary')}"
        # A valid table's rows are its source's too, and would count twice.
        parts = [] if self.table else [f"lower({Literal(str(name)).text})" for name in declared.split_from]
        failed = self.rows_of("dq_expectations_summary")
        if parts:
            failed = f"FROM ({failed} WHERE lower(table_name) NOT IN ({', '.join(parts)}))"
        return {
            "tables_by_source": tables,
            "sources": self._rates(limits),
            "aside": _chart(self.visit.rows(f"{aside} GROUP BY ALL")),
            "orphans": self._by_rule(self.rows_of("dq_referential_orphans"), "source", "check_name", "orphan_count"),
            "failed": self._by_rule(failed, "table_name", "expectation_name", "failed_records"),
        }

    def _rates(self, limits: dict[str, float]) -> list[dict[str, Any]]:
        """Each source's quarantine rates, the nearest to its threshold first. Only the first few get a chart."""
        found = self.visit.warehouse.query(f"""
            SELECT source, max(event_date) AS day, arg_max(quarantine_rate, event_date) AS rate,
                   max(quarantine_rate) AS worst, sum(quarantine_count)::BIGINT AS aside,
                   sum(quarantine_count) / sum(quarantine_count + valid_count) AS overall,
                   list(event_date ORDER BY event_date) AS days, list(quarantine_rate ORDER BY event_date) AS rates
            {self.rows_of("dq_quarantine_rate")} GROUP BY ALL HAVING day IS NOT NULL ORDER BY source""").read_all()
        sources = [
            row | {"place": place, "limit": limits.get(row["source"], 0)}
            for place, row in enumerate(found.drop_columns(["days", "rates"]).to_pylist())
        ]
        sources.sort(key=lambda row: (row["limit"] - max(row["rate"], row["overall"]), -row["worst"]))
        for row in sources[:_CHARTED_SOURCES]:
            days, rates = (found[column][row["place"]].as_py() for column in ("days", "rates"))
            row["chart"] = charts.by_day(
                {day: rate for day, rate in zip(days, rates, strict=True) if day}, row["limit"]
            )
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
