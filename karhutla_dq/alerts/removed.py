"""Finds the failures that can never recover, because what failed has left the project."""

from functools import cached_property

from karhutla_dq.alerts.findings import Scope
from karhutla_dq.errors import KarhutlaError
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.check_names import NamedRules, named_rules
from karhutla_dq.project.checkpoints import Checkpoint, checkpoint_path, read_checkpoints
from karhutla_dq.project.partitions import Period, is_name
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.alerts import Finding


class Removed:
    """Goes by the project's files. While one that might hold a thing cannot be read, that thing is not removed."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._rules: dict[TableName, NamedRules] = {}

    def includes(self, scope: Scope, finding: Finding) -> bool:
        try:
            match scope, finding.table_name:
                case ("files",), _:
                    return not (self._project.root / finding.subject).exists()
                case ("step", _, subject), None:
                    return self._has_no_step(subject)
                case ("step", _, "load"), TableName() as table:
                    return self._has_no_table(table)
                case ("step", _, "validation"), TableName() as table:
                    return self._has_no_validation(table)
                case ("day", _, day), TableName() as table:
                    return self._has_no_day(table, day)
                case ("rules", _, name, batch), TableName() as table:
                    return self._has_no_rule(table, name, batch, finding.subject)
        except KarhutlaError:
            pass
        return False

    @cached_property
    def _checkpoints(self) -> list[Checkpoint]:
        files = read_checkpoints(self._project).values()
        for problem in filter(None, (file.problem for file in files)):
            raise KarhutlaError(problem)
        return [file.checkpoint for file in files if file.checkpoint]

    def _has_no_step(self, subject: str) -> bool:
        kind, _, name = subject.partition(" ")
        if kind == "report":
            return name not in self._project.reports and not any(name in each.reports for each in self._checkpoints)
        return kind == "checkpoint" and not checkpoint_path(self._project, name).exists()

    def _has_no_table(self, table: TableName) -> bool:
        project = self._project
        if table in project.tables or table in project.declared.split_from or project.suites.of(table):
            return False
        # An external table is known only from what reads it.
        readers = [each.model_dump_json() for each in (*project.reports.values(), *project.tables.values())]
        return not any(fold(table.table) in fold(text) for text in readers)

    def _has_no_validation(self, table: TableName) -> bool:
        declared = self._project.declared
        if self._project.suites.of(table) or declared.config_of(table).sql or table in declared.split_from:
            return False  # A checkpoint's failed rebuild counts as a validation that could not run.
        return not any(each.table == table for checkpoint in self._checkpoints for each in checkpoint.validations)

    def _has_no_day(self, table: TableName, day: str) -> bool:
        config = self._project.declared.config_of(table)
        if not (config.dated_files and (partition := config.partition)):
            return True
        without = {Period.of(each, partition.by).label for each in config.no_file_on}
        return day in without or day < Period.of(partition.start, partition.by).label

    def _has_no_rule(self, table: TableName, name: str, batch: str, rule: str) -> bool:
        config = self._project.declared.config_of(table)
        if table not in self._rules:
            self._rules[table] = named_rules(self._project.suites.of(table))
        if (named := self._rules[table]).unread:
            return False
        if not batch:
            return name not in named.rules
        has_batch = batch in config.batches if is_name(batch) else config.partition is not None
        return not has_batch or all((suite, each.name) != (name, rule) for suite, each in named.rules.values())
