"""Writes dbt's tests, its sources' freshness and its models' SQL as entries of a suite."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from karhutla_dq.formats.dbt.config import MATCHES_ITS_SQL
from karhutla_dq.formats.dbt.manifest import Node
from karhutla_dq.formats.dbt.statements import NoSql, Statements, without_comments
from karhutla_dq.names import TableName, fold

Entry = dict[str, Any]
"""A rule in the shape in which GX writes one."""

_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")
# A column that stamps a row with its build: the clock alone, perhaps cast or in a zone, or one of dbt's own two stamps.
_CLOCK = r"(?:now\(\)|(?:get_)?current_timestamp(?:\(\))?|localtimestamp)(?:\s*::\s*\w+|\s+at time zone '[^']*')*"
_RUN = r"'\{\{\s*(?:run_started_at|invocation_id)[^{}]*\}\}'(?:\s*::\s*\w+)?"
_STAMP = re.compile(
    rf"(?:,|\bselect)\s*(?:(?:{_CLOCK}|{_RUN})|cast\(\s*(?:{_CLOCK}|{_RUN})\s+as [\w ]+\))\s+as\s+\"?(\w+)", re.I
)


def of_test(test: Node, statements: Statements) -> Iterator[Entry]:
    """One rule, and a second that only warns if `warn_if` differs from `error_if`."""
    config, arguments = test.config, _sql(statements.of_test, test)
    if config.limit is not None and "sql" in arguments:
        arguments["sql"] += f"\nLIMIT {config.limit}"
    arguments |= {"title": _title(test, arguments.get("sql", "")), "fail_calc": config.fail_calc}
    warns, fails = (_threshold(config.fail_calc, each) for each in (config.warn_if, config.error_if))
    if config.severity.lower() == "warn":
        yield _entry("dbt_test", test.name, arguments | warns, "warning")
        return
    yield _entry("dbt_test", test.name, arguments | fails, "critical")
    # With dbt's default, a test warns of any failure. That adds nothing to one that fails at any.
    if warns != fails and fails != {"max_value": 0}:
        warns["title"] = f"the warn_if of {arguments['title']}"
        yield _entry("dbt_test", f"{test.name}__warn_if", arguments | warns, "warning")


def of_freshness(source: Node, statements: Statements) -> Iterator[Entry]:
    if not (freshness := source.freshness):
        return
    limits = (
        ("freshness", freshness.error_after, "critical"),
        ("freshness__warn_after", freshness.warn_after, "warning"),
    )
    for name, age, severity in limits:
        if age and age.count is not None and age.period:
            arguments = _sql(statements.of_freshness, source)
            if latest := arguments.get("sql"):
                loaded = f"SELECT CAST(({latest}\n) AS timestamptz) AS loaded_at"
                is_old = f"loaded_at IS NULL OR loaded_at < now() - interval '{age.count} {age.period}'"
                arguments["sql"] = f"SELECT * FROM ({loaded}) AS latest WHERE {is_old}"
            title = f"it was loaded within the last {age.count} {age.period}{'s' * (age.count != 1)}"
            yield _entry("dbt_test", name, arguments | {"title": title, "max_value": 0}, severity)


def of_model(model: Node, table: TableName, statements: Statements) -> Entry:
    arguments = _sql(statements.of_model, model) | {"table": str(table)}
    if model.resource_type == "snapshot":
        arguments |= _of_snapshot(model)
    if model.config.contract and model.config.contract.enforced:
        arguments["has_contract"] = True
    if stamps := _STAMP.findall(without_comments(f"{model.raw_code}\n{arguments.get('sql', '')}")):
        arguments["ignored"] = sorted({*arguments.get("ignored", ()), *map(fold, stamps)})
    return _entry("dbt_model", MATCHES_ITS_SQL, arguments, "critical")


def _of_snapshot(snapshot: Node) -> dict[str, Any]:
    config = snapshot.config
    own = {name: (config.snapshot_meta_column_names or {}).get(name) or name for name in _SNAPSHOT_COLUMNS}
    current = f"{own['dbt_valid_to']} IS NULL"
    if config.dbt_valid_to_current:
        current += f" OR {own['dbt_valid_to']} = {config.dbt_valid_to_current}"
    if config.hard_deletes == "new_record":
        current = f"({current}) AND {own['dbt_is_deleted']} IS DISTINCT FROM 'True'"
    arguments = {
        "current": current,
        "keeps_deleted": config.hard_deletes in (None, "ignore") and not config.invalidate_hard_deletes,
        "ignored": sorted(map(fold, own.values())),
    }
    if isinstance(config.check_cols, list):  # A change to any other column makes no new version.
        keys = config.unique_key if isinstance(config.unique_key, list) else [config.unique_key or ""]
        words = re.findall(r'"([^"]+)"|(\w+)', " ".join([*keys, *config.check_cols]))
        arguments["only"] = sorted({fold(quoted or bare) for quoted, bare in words})
    return arguments


def _entry(kind: str, name: str, arguments: dict[str, Any], severity: str) -> Entry:
    return {"type": kind, "kwargs": arguments, "meta": {"name": name}, "severity": severity}


def _sql(statement_of: Callable[[Node], str], node: Node) -> dict[str, Any]:
    try:
        return {"sql": statement_of(node)}
    except NoSql as error:
        return {"problem": str(error)}


def _threshold(fail_calc: str, condition: str) -> dict[str, Any]:
    """As an upper bound where it is one, so that a waiver and `suite diff` can tell better from worse."""
    if found := re.fullmatch(r"\s*>\s*(\d+)\s*", condition):
        return {"max_value": int(found[1])}
    if fail_calc.lower() == "count(*)":
        if found := re.fullmatch(r"\s*>=\s*(\d+)\s*", condition):
            return {"max_value": int(found[1]) - 1}
        if re.fullmatch(r"\s*(!=|<>)\s*0\s*", condition):
            return {"max_value": 0}
    return {"fails_if": condition}


def _title(test: Node, sql: str) -> str:
    """The test much as its author wrote it."""
    if generic := test.test_metadata:
        given = {key: value for key, value in sorted(generic.arguments.items()) if key not in ("model", "column_name")}
        title = ".".join(filter(None, [generic.namespace, generic.name]))
        title += f" of {column}" if (column := generic.arguments.get("column_name")) else ""
        title += "".join(f", {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in given.items())
        title += f", where {test.config.where}" if test.config.where else ""
    else:
        title = f"this query finds no row: {' '.join((sql or test.original_file_path).split())}"
    return title if test.config.limit is None else f"{title}, limit {test.config.limit}"
