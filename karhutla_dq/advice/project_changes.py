"""What changed between two versions of a whole project, and whether its gate got weaker."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from karhutla_dq.advice.changes import Change, compare_tables, weakest_first
from karhutla_dq.advice.config_changes import compare_values, name_of
from karhutla_dq.advice.revisions import project_at
from karhutla_dq.config_files import visible_entries
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.files import read_files
from karhutla_dq.names import TableName
from karhutla_dq.project.archive import ArchiveConfig
from karhutla_dq.project.classification import Classification
from karhutla_dq.project.identity import Identity
from karhutla_dq.project.policy import Policy
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Reports
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.sources import Sources
from karhutla_dq.project.tables import TableConfig, Tables
from karhutla_dq.rules.rule import Rule

_MODELS: dict[str, type[BaseModel]] = {
    "project": Settings,
    "tables": Tables,
    "reports": Reports,
    "policy": Policy,
    "classification": Classification,
    "identity": Identity,
    "sources": Sources,
    "archive": ArchiveConfig,
}
# They say when to validate and whom to tell. The gate reads neither.
_BESIDE_THE_GATE = ("config/alerts.yaml", "config/checkpoints/")
_YAML = (".yaml", ".yml")


def compare_revisions(project: Project, old: str, new: str | None = None) -> list[Change]:
    """Compares two Git revisions of the project or, with no `new`, one with its files as they are."""
    with project_at(project, old) as before, nullcontext(project) if new is None else project_at(project, new) as after:
        return compare_projects(before, after, (old, new or "the working tree"))


def compare_projects(old: Project, new: Project, labels: tuple[str, str] = ("old", "new")) -> list[Change]:
    """The changes that weaken the gate come first. Whatever cannot be read, on either side, is one of them."""
    now = datetime.now().astimezone()
    before, after = _Version(old, labels[0], now), _Version(new, labels[1], now)
    unread = before.unread_tables | after.unread_tables
    rules = ({table: each for table, each in side.rules.items() if table not in unread} for side in (before, after))
    changes = [*before.unread.values(), *after.unread.values()]
    if before.has_rules and after.has_rules:
        changes += compare_tables(*rules)
    for name in (name for name in before.configs if name in after.configs):
        changes += _compare_config(name, before, after)
    return weakest_first([*changes, *_compare_other_files(before, after)])


class _Version:
    """What one version of a project says, and what could not be read of it."""

    def __init__(self, project: Project, label: str, now: datetime) -> None:
        self.configs: dict[str, Any] = {}
        self.rules: dict[TableName, list[Rule]] = {}
        self.has_rules = False
        self.unread: dict[str, Change] = {}
        self.unread_tables: set[TableName] = set()
        self._label = label
        self._compared = {f"config/{name}.yaml" for name in _MODELS}
        for name, model in _MODELS.items():
            try:
                config = project.config(name, model)
                # An absent policy is not an empty one: it grants the default roles.
                self.configs[name] = config or (None if model is Policy else model.model_construct())
            except ConfigError as error:
                self._cannot_read(str(error))
        try:
            self._read_rules(project, now)
        except ConfigError as error:
            self._cannot_read(str(error))
        entries = (f"config/{entry.name}" for entry in visible_entries(project.root, "config"))
        files = (file for entry in entries for file in read_files(project.root, entry, _YAML))
        self.other_files = {name: text for name, text in files if name.endswith(_YAML) and name not in self._compared}

    def _read_rules(self, project: Project, now: datetime) -> None:
        folder = project.suites
        for file in folder.misnamed():
            self._compared.add(file.label)
            self._cannot_read(str(file.problem))
        # Listing the suites passes over a manifest that cannot be read, whose tests would then all seem new.
        of_dbt = folder.declared.tables if folder.dbt else ()
        for table in sorted({*folder.tables(), *of_dbt}):
            # The valid table of a split has its source's suites too, which are compared as the source's.
            source = folder.declared.checked_as(table)
            inherited = {file.label for file in folder.of(source) if file.suite} if source else set()
            for file in folder.of(table):
                self._compared.add(file.label)
                if file.suite is None:
                    self._cannot_read(str(file.problem))
                    self.unread_tables.add(table)
                elif file.label not in inherited:
                    self.rules.setdefault(table, []).extend(file.suite.at(now).rules)
        self.has_rules = True

    def _cannot_read(self, problem: str) -> None:
        self.unread[problem] = Change("unread", f"in {self._label}", problem, True)


def _compare_config(name: str, before: _Version, after: _Version) -> Iterator[Change]:
    old, new = before.configs[name], after.configs[name]
    if name == "tables":
        for table in old.tables | new.tables:
            place = (name, "tables", str(table))
            # A table that is not declared is an external one.
            changes = compare_values(place, *(side.tables.get(table, TableConfig()) for side in (old, new)))
            is_new = table not in old.tables and table not in old.split_from and table not in before.rules
            yield from (replace(change, weakens_gate=False) for change in changes) if is_new else changes
    elif name == "reports":
        added = [report for report in new.reports if report not in old.reports]
        for report in old.reports | new.reports:
            place = (name, "reports", report)
            if report in added:
                yield Change("added", name_of(place), "a new report", False)
            elif report in new.reports:
                yield from compare_values(place, old.reports[report], new.reports[report])
            else:
                # Or renaming a report would hide every other change to it.
                others = [each for each in added if new.reports[each] != old.reports[report]]
                replaced = bool(added) and others == added
                detail = f"{' or '.join(added)} may stand in for it, and differs" if replaced else "it is not issued"
                yield Change("removed", name_of(place), detail, replaced)
    elif (old is None) != (new is None):
        kind, verb = ("added", "no longer apply") if old is None else ("removed", "apply again")
        yield Change(kind, name_of((name,)), f"the default roles {verb}", True)
    else:
        yield from compare_values((name,), old, new)


def _compare_other_files(before: _Version, after: _Version) -> Iterator[Change]:
    for name in before.other_files | after.other_files:
        old, new = before.other_files.get(name), after.other_files.get(name)
        if old != new:
            kind = "added" if old is None else "removed" if new is None else "changed"
            harmless = name.startswith(_BESIDE_THE_GATE)
            yield Change(kind, name, "the gate does not read it" if harmless else "its effect is unknown", not harmless)
