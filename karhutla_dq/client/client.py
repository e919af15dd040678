"""A project's tables and connections, for Python programs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.client.validation import Verification, try_table, validate_table
from karhutla_dq.engine.plan import Progress
from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.project import Project
from karhutla_dq.rules.suite import Suite


class Client:
    """Validates a project's tables. It opens one connection for each user, at first use.

    With `connect_as` it asks that function for each user's connection instead, and never closes one.
    """

    def __init__(
        self, project: Project | str | Path = ".", *, connect_as: Callable[[str], Connection] | None = None
    ) -> None:
        self.project = project if isinstance(project, Project) else Project(project)
        self._connect_as = connect_as
        self._connections: dict[str, Connection] = {}

    def connection(self, user: str) -> Connection:
        if self._connect_as:
            return self._connect_as(user)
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
        dry_run: bool = False,
    ) -> Verification:
        """Runs the table's suites as the verifier, and publishes their results.

        `suite` picks one of them by name, or gives another: a path, a dict or a `gx.ExpectationSuite`.
        If the data changes meanwhile, it starts again. With `dry_run` nothing is published.
        """
        name = table if isinstance(table, TableName) else TableName.as_typed(table)
        suites, problems = self.suites(name, suite, parameters)
        connection = connection or self.connection("verifier")
        run = try_table if dry_run else validate_table
        verification = run(self.project, connection, name, suites, engine=engine, progress=progress)
        return replace(verification, problems=problems)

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
        """The suites that `validate` would run, and why some of the table's files cannot be read."""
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
