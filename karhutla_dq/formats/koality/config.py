"""Reads a Koality document: three levels of defaults become whole checks. Whatever is unknown is an error."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from pydantic import Field

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.koality.check import KoalityCheck
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.filters import Filter
from karhutla_dq.formats.koality.rule import CHECK_TYPES, KoalityRule, KoalitySuite, check_type
from karhutla_dq.rules.check import ColumnName
from karhutla_dq.rules.suite import MAX_RULES, named_apart
from karhutla_dq.strict import Strict, UnknownKey, explain

RESULT_COLUMNS = ("DATE", "METRIC_NAME", "TABLE", "COLUMN", "VALUE", "LOWER_THRESHOLD", "UPPER_THRESHOLD", "RESULT")
_MOST_PROBLEMS = 20

Level = dict[Any, Any]


class Reporting(Strict):
    """How a check is reported, which has no bearing on what it demands."""

    monitor_only: bool = False
    identifier_format: Literal["identifier", "filter_name", "column_name"] = "identifier"
    identifier_placeholder: ColumnName = "ALL"
    date_info: ColumnName | None = None
    extra_info: str | None = None


class Outputs(Strict):
    result_table: ColumnName | None = None
    log_path: str | None = None
    verbose: bool = False


class _Bundle(Strict):
    name: ColumnName
    defaults: Level | None = None
    checks: list[Level | None]


class _Document(Strict):
    name: ColumnName
    database_setup: str | None = None
    database_accessor: str | None = None
    defaults: Level | None = None
    check_bundles: list[_Bundle] = Field(max_length=MAX_RULES)


_TAKES = {name: kind.config_keys() for name, kind in CHECK_TYPES.items()}
GLOBAL_KEYS = tuple(Outputs.model_fields)
CHECK_KEYS = ("check_type", *dict.fromkeys(key for keys in _TAKES.values() for key in keys), *Reporting.model_fields)


class BrokenConfig(SuiteError):
    def __init__(self, message: str, tables: frozenset[str] | None = None, accessor: str = "") -> None:
        super().__init__(message)
        self.tables = tables
        """The tables that it is meant to check, or None if that is not certain."""
        self.accessor = accessor


@dataclass(frozen=True)
class Entry:
    """One check, with all that it inherits."""

    bundle: int
    place: str
    """Its path in the config, as `-o` takes it: check_bundles.orders.0."""
    check: KoalityCheck
    arguments: Mapping[str, Any]
    reporting: Reporting

    @property
    def tables(self) -> tuple[str, ...]:
        return tuple(part.table for part in self.check.selections)

    @property
    def identifier_column(self) -> str:
        name, chosen = self.check.filter_of("identifier") or (None, None)
        titles = {"filter_name": name, "column_name": chosen.column if chosen else None}
        return (titles.get(self.reporting.identifier_format) or "identifier").upper()

    @property
    def identifier(self) -> str:
        if not (found := self.check.filter_of("identifier")):
            return "ALL"
        column, value = found[1].column, found[1].value
        shown = (
            self.reporting.identifier_placeholder if value is None else list(value) if type(value) is tuple else value
        )
        return f"{column}={shown}" if column and self.reporting.identifier_format == "identifier" else str(shown)

    def rule(self, locate: Callable[[str], object], today: date, zone: ZoneInfo) -> KoalityRule:
        """`locate` gives a table's name as the database knows it."""
        bound: dict[str, Any] = {"timezone": zone, "today": today if self.check.is_relative else None}
        if "right_table" in self.arguments:
            bound["right_table"] = str(locate(self.tables[1]))
        check = self.check.model_validate({**self.arguments, **bound})
        return KoalityRule.of(check, "warning" if self.reporting.monitor_only else "critical", place=self.place)


@dataclass(frozen=True)
class Config:
    name: str
    database_setup: str
    database_accessor: str
    outputs: Outputs
    entries: tuple[Entry, ...]
    written: _Document

    def resolved(self) -> dict[str, Any]:
        """The same config with every check written out. It can be read again."""
        checks = defaultdict(list)
        for entry in self.entries:
            arguments = entry.check.model_dump(by_alias=True)
            shown = {key: arguments[key] for key in entry.check.config_keys() if arguments[key] is not None}
            reporting = entry.reporting.model_dump(exclude_none=True)
            checks[entry.bundle].append({"check_type": type(entry.check).__name__, **shown, **reporting})
        defaults = self.written.defaults or {}
        general = _part(Reporting, defaults).model_dump(exclude_none=True) | self.outputs.model_dump()
        bundles = [
            {"name": bundle.name, "defaults": bundle.defaults or {}, "checks": checks[number]}
            for number, bundle in enumerate(self.written.check_bundles)
        ]
        connection = {"database_setup": self.database_setup, "database_accessor": self.database_accessor}
        return {"name": self.name, **connection, "defaults": defaults | general, "check_bundles": bundles}


def suite_of(name: str, rules: Iterable[KoalityRule], text: str = "", path: Path | None = None) -> KoalitySuite:
    return KoalitySuite(name, named_apart(list(rules), name), text, path)


def parse_config(written: Any, label: str) -> Config:
    """Raises BrokenConfig, with a line for each problem."""
    try:
        if not isinstance(written, dict):
            raise ValueError("a Koality config is a mapping with name and check_bundles")
        document = _Document.model_validate(written)
        if sum(len(bundle.checks) for bundle in document.check_bundles) > MAX_RULES:
            raise ValueError(f"a config holds at most {MAX_RULES:,} checks")
    except ValueError as error:
        raise BrokenConfig(f"{label}: {explain(error)}") from None
    reader = _Reader(document)
    if reader.problems:
        lines = [f"{label}: {place}: {cause}" for cause, place in list(reader.problems.items())[:_MOST_PROBLEMS]]
        tables = frozenset(reader.tables) if reader.tables and reader.tables_are_certain else None
        raise BrokenConfig("\n".join(lines), tables, document.database_accessor or "")
    setup, accessor = document.database_setup or "", document.database_accessor or ""
    return Config(document.name, setup, accessor, reader.outputs, tuple(reader.entries), document)


def filter_fields(written: Any) -> Level:
    """A filter as a mapping. A bare value is short for `{value: ...}`."""
    return written if isinstance(written, dict) else {"value": written}


class _Reader:
    def __init__(self, document: _Document) -> None:
        self.entries: list[Entry] = []
        self.problems: dict[str, str] = {}
        """Each cause, and where it was first met: one bad default breaks every check that inherits it."""
        self.tables: set[str] = set()
        self.tables_are_certain = True
        defaults = self._level("defaults", document.defaults, GLOBAL_KEYS)
        try:
            self.outputs = _part(Outputs, defaults)
            _part(Reporting, defaults)
        except ValueError as error:
            self.problems[explain(error)] = "defaults"
        for number, bundle in enumerate(document.check_bundles):
            inherited = _merged(defaults, self._level(f"check_bundles.{bundle.name}.defaults", bundle.defaults))
            for index, written in enumerate(bundle.checks):
                place = f"check_bundles.{bundle.name}.{index}"
                own = self._level(place, written)
                merged = _merged(inherited, own)
                self._note_table(merged)
                try:
                    self.entries.append(_entry(number, place, merged, own))
                except ValueError as error:
                    self.problems.setdefault(explain(error), place)
        for cause, place in _identifier_conflicts(self.entries):
            self.problems.setdefault(cause, place)

    def _level(self, place: str, written: Level | None, also: tuple[str, ...] = ()) -> Level:
        """Keeps one level's known keys. A misspelt key is reported, then read as the key meant."""
        known = (*CHECK_KEYS, *also)
        level: Level = {}
        for key, value in (written or {}).items():
            if key in GLOBAL_KEYS and not also:
                self.problems.setdefault(f"{key} belongs in the global defaults", place)
            elif key not in known:
                unknown = UnknownKey(key, known)
                self.problems.setdefault(str(unknown), place)
                self.tables_are_certain &= unknown.meant is not None and "table" not in unknown.meant
                if unknown.meant and unknown.meant not in (written or {}):
                    level[unknown.meant] = value
            else:
                level[key] = value
        filters = level.get("filters") or {}
        if not isinstance(filters, dict):
            self.problems.setdefault("filters must map each filter's name to its fields", place)
            filters = {}
        level["filters"] = {str(name): filter_fields(fields) for name, fields in filters.items()}
        for name, fields in level["filters"].items():
            for key in fields.keys() - Filter.model_fields.keys():
                self.problems.setdefault(f"filters > {name}: {UnknownKey(key, Filter.model_fields)}", place)
        return level

    def _note_table(self, merged: Level) -> None:
        names = [merged[key] for key in ("table", "left_table") if key in merged]
        self.tables_are_certain &= bool(names) and all(isinstance(name, str) for name in names)
        self.tables |= {name for name in names if isinstance(name, str)}


def _merged(inherited: Level, own: Level) -> Level:
    """A level's own keys over those it inherits. Filters merge by name and then by field."""
    filters = {name: inherited["filters"].get(name, {}) | fields for name, fields in own["filters"].items()}
    return inherited | own | {"filters": inherited["filters"] | filters}


def _entry(bundle: int, place: str, merged: Level, own: Level) -> Entry:
    kind = check_type(merged.get("check_type"))
    takes = _TAKES[kind.__name__]
    # A default may be meant for the bundle's other checks. A check's own key is meant for it.
    if stray := [key for key in own if key not in (*takes, "check_type", *Reporting.model_fields)]:
        raise ValueError(f"{kind.__name__} does not take {stray[0]}. It takes: {', '.join(takes)}")
    arguments = {key: merged[key] for key in takes if key in merged}
    for key in ("lower_threshold", "upper_threshold"):
        if arguments.get(key, 0) is None:
            raise ValueError(f"{key} is empty: give it a number, or {'-' * key.startswith('l')}.inf for no limit")
    check, reporting = kind.model_validate(arguments), _part(Reporting, merged)
    for part in check.selections:
        if len(name_parts(part.table)) > 3:
            raise ValueError(f"{part.table!r} is not a table name: it has more than three parts")
        for name, each in part.filters.items():
            if each.type == "identifier":
                incomplete = each.value is None and reporting.identifier_format == "identifier"
            else:
                incomplete = "value" not in each.model_fields_set
            if incomplete and each.operator == "=":
                advice = '"*" labels without filtering' if each.type == "identifier" else "null means IS NULL"
                raise ValueError(f"filters > {name}: it has no value: set one at some level ({advice})")
    return Entry(bundle, place, check, arguments, reporting)


def _identifier_conflicts(entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
    titles: dict[str, str] = {}
    for entry in entries:
        chosen, title = entry.reporting.identifier_format, entry.identifier_column
        if chosen == "identifier":
            continue
        if not entry.check.filter_of("identifier"):
            yield f"identifier_format {chosen} needs a filter with type: identifier on every check", entry.place
        elif title in (*RESULT_COLUMNS, "INSERT_TIMESTAMP"):
            yield f"identifier_format {chosen} would give the results a second column {title}", entry.place
        elif titles.setdefault(chosen, title) != title:
            one = f"one {chosen.replace('_', ' ')} for all identifiers"
            yield f"identifier_format {chosen} needs {one}, and here are {titles[chosen]} and {title}", entry.place


Part = TypeVar("Part", bound=Strict)


def _part(model: type[Part], level: Level) -> Part:
    return model.model_validate({key: level[key] for key in model.model_fields if key in level})
