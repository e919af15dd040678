"""Validates the warehouse's tables: snapshot, validate, publish."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from karhutla_dq.backends.source import LANES, Dataset, Source
from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.client.metric_cache import Recollection, context_of, recall, remember
from karhutla_dq.client.source import WarehouseSource, as_stored
from karhutla_dq.engine.incremental import Incremental
from karhutla_dq.engine.openlineage import emit_published
from karhutla_dq.engine.plan import Planner, Progress
from karhutla_dq.engine.run import run_suite
from karhutla_dq.errors import Refused, Status, SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import TableName, did_you_mean, quote, split_name
from karhutla_dq.project.project import Project
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.results import Validation
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.sql.nodes import Literal, Sql

ATTEMPTS = 3

Result = TypeVar("Result")


@dataclass(frozen=True)
class Published:
    validation: Validation
    """Its observed values and error messages can quote the data."""
    receipt: dict[str, Any]
    """The warehouse's reply, with the sanitized results."""


@dataclass(frozen=True)
class Verification:
    """One table's suites, validated on one snapshot and published."""

    table: TableName
    snapshot_id: str
    published: tuple[Published, ...]
    problems: tuple[str, ...] = ()
    """Why some of the table's suite files could not be read."""

    @property
    def passed(self) -> bool:
        """No critical rule failed, in the runner's eyes or the warehouse's, and every suite could be read."""
        verdicts = (each.validation.passed and not each.receipt["failed_critical"] for each in self.published)
        return not self.problems and all(verdicts)

    def __bool__(self) -> bool:
        return self.passed

    def to_json_dict(self) -> dict[str, Any]:
        """GX's Validation Result. Several suites make one, in the order of their files."""
        parts = [each.validation for each in self.published]
        suite = Suite(", ".join(part.suite.name for part in parts), (), "", parameters=parts[0].suite.parameters)
        results = tuple(result for part in parts for result in part.results)
        whole = Validation(suite, results, parts[0].rows, str(self.table), 0, parts[0].validated_at).to_json_dict()
        ids = [each.receipt["validation_id"] for each in self.published]
        whole["meta"] |= {"snapshot_id": self.snapshot_id, "validation_ids": ids, "problems": list(self.problems)}
        return whole | {"success": whole["success"] and self.passed}


class Client:
    def __init__(self, project: Project | str | Path = ".") -> None:
        self.project = project if isinstance(project, Project) else Project(project)
        self._connections: dict[str, Connection] = {}

    def connection(self, user: str) -> Connection:
        if user not in self._connections:
            self._connections[user] = connect(self.project, user)
        return self._connections[user]

    def validate(
        self,
        table: TableName | str,
        suite: Any = None,
        *,
        parameters: Mapping[str, Any] | None = None,
        engine: str = "sql",
        connection: Connection | None = None,
        progress: Progress | None = None,
    ) -> Verification:
        """Runs the table's suites as the verifier, and publishes their results.

        `suite` picks one of them by name, or gives another: a path, a dict or a `gx.ExpectationSuite`.
        If the data changes meanwhile, it starts again.
        """
        name = table if isinstance(table, TableName) else TableName.qualify(*split_name(table))
        suites, problems = self.suites(name, suite, parameters)
        connection = connection or self.connection("verifier")
        return while_unchanged(lambda: self._verify(connection, name, suites, problems, engine, progress))

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def suites(
        self, table: TableName, chosen: Any = None, parameters: Mapping[str, Any] | None = None
    ) -> tuple[list[Suite], tuple[str, ...]]:
        """Those that `validate` would run, and why some of the table's files cannot be read."""
        folder = self.project.suites
        files = folder.of(table)
        suites = [file.suite for file in files if file.suite]
        if chosen is not None:
            source = next((suite for suite in suites if isinstance(chosen, str) and suite.name == chosen), chosen)
            modules = self.project.settings.expectation_modules
            return [load_suite(source, parameters, modules=modules, root=self.project.root)], ()
        problems = tuple(file.problem for file in files if file.problem)
        if not suites:
            hint = did_you_mean(str(table), map(str, folder.tables()))
            raise SuiteError("\n".join(problems) or f"{table} has no suite: write suites/{table}.json.{hint}")
        return [suite.at(parameters=parameters) for suite in suites], problems

    def _verify(
        self,
        connection: Connection,
        name: TableName,
        suites: list[Suite],
        problems: tuple[str, ...],
        engine: str,
        progress: Progress | None,
    ) -> Verification:
        earlier = recall(self.project, name)
        since = [earlier.snapshot_id] if earlier.snapshot_id else []
        snapshot = connection.action("dq_snapshot", {"table": str(name), "since": since})
        table, published = TableName.parse(snapshot["table"]), []
        with dataset_of(self.project, connection, snapshot) as dataset:
            measuring = _measuring(dataset.source, table, snapshot, earlier, progress)
            for suite in suites:
                refused = under_masks(suite, snapshot["masks"])
                validation = run_suite(
                    without_columns(suite.ignored, dataset),
                    suite,
                    engine=engine,
                    result_format=COUNTS_ONLY,
                    measure=measuring.measure,
                    refused=refused,
                )
                request = {key: snapshot[key] for key in ("table", "snapshot_id", "reads")}
                request |= {"rows": validation.rows, "result": validation.to_json_dict()}
                request["code"] = {rule.type: rule.code for rule in suite.rules if rule.code}
                published.append(Published(validation, connection.action("dq_publish", request)))
                emit_published(self.project, validation, published[-1].receipt, table)
        # Only now is it certain that the table stood still while it was measured.
        learnt = Recollection(snapshot["snapshot_id"], context_of(snapshot), snapshot["rows"] or 0, measuring.kept)
        if learnt != earlier:
            remember(self.project, table, learnt)
        return Verification(table, snapshot["snapshot_id"], tuple(published), problems)


def while_unchanged(attempt: Callable[[], Result]) -> Result:
    """Starts again, a few times, when the data changes under it."""
    for _ in range(ATTEMPTS):
        try:
            return attempt()
        except Refused as refusal:
            if refusal.status != Status.FAILED_PRECONDITION:
                raise
            last = refusal
    raise Refused(last.status, f"{last.reason} (tried {ATTEMPTS} times)")


@contextmanager
def dataset_of(project: Project, connection: Connection, snapshot: Mapping[str, Any]) -> Iterator[Dataset]:
    table = TableName.parse(snapshot["table"])
    if config := project.sources.get(table.key[0]):
        from karhutla_dq.client.remote import remote_dataset

        with remote_dataset(config, snapshot) as dataset:
            yield dataset
        return
    # In a resource group, a runner's queries would queue behind each other and crowd out other callers'.
    source = WarehouseSource(connection, 1 if snapshot["limited"] else LANES)
    yield Dataset(source, as_stored(table.sql, snapshot), str(table), types=snapshot["columns"])


def without_columns(ignored: tuple[str, ...], dataset: Dataset) -> Dataset:
    types = {name: kind for name, kind in (dataset.types or {}).items() if name not in ignored}
    relation = f"(SELECT {', '.join(map(quote, types))} FROM {dataset.relation})"
    return replace(dataset, relation=relation, types=types) if ignored else dataset


def _measuring(
    source: Source,
    table: TableName,
    snapshot: dict[str, Any],
    earlier: Recollection,
    progress: Progress | None,
) -> Incremental:
    whole = Planner(source, Sql(as_stored(table.sql, snapshot)), progress, snapshot["rows"])
    tagged = frozenset(snapshot["tagged"])
    # A row filter can read the clock or another table, so what it shows may change while this table does not.
    if earlier.context == context_of(snapshot) and snapshot["rows"] is not None:
        if earlier.snapshot_id == snapshot["snapshot_id"]:
            return Incremental(whole, earlier.metrics, None, tagged)
        if earlier.snapshot_id in snapshot["appended_since"]:
            appended = Sql("karhutla_appended({}, {})", Literal(str(table)), Literal(earlier.snapshot_id))
            new_rows = Planner(
                source, Sql(as_stored(appended.text, snapshot)), progress, snapshot["rows"] - earlier.rows
            )
            return Incremental(whole, earlier.metrics, new_rows, tagged)
    return Incremental(whole, {}, None, tagged)


def under_masks(suite: Suite, masks: Mapping[str, list[str]]) -> dict[Rule, RuleError]:
    """The rules known to read a masked column. The warehouse judges the rest, such as custom SQL."""
    return {
        rule: RuleError(
            ErrorCode.MASKED_COLUMN, f"column {column!r} is masked for this runner: add {tag} to its role's unmask"
        )
        for column, (tag, mask) in masks.items()
        for rule in suite.rules
        if column in (rule.columns or ()) and not rule.survives(column, mask)
    }
