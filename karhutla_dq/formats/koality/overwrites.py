"""`-o path=value`: changes the document before its defaults are inherited."""

from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.koality.config import CHECK_KEYS, GLOBAL_KEYS, filter_fields
from karhutla_dq.names import did_you_mean

_ROOT_KEYS = ("name", "database_setup", "database_accessor")
_FILTER_GROUPS = ("filters", "filters_left", "filters_right")
_LISTS = ("value_set", "join_columns", "join_columns_left", "join_columns_right")

Level = dict[str, Any]


def overwritten(document: Any, overwrites: Iterable[tuple[str, str]]) -> Any:
    """Applies the overwrites to a copy, since a YAML alias shares one mapping between several places."""
    for path, value in overwrites:
        try:
            document = _in_document(_mapping(document), path, value)
        except ValueError as error:
            raise ConfigError(f"-o {path}: {error}") from None
    return document


def _in_document(document: Level, path: str, value: str) -> Level:
    if path in _ROOT_KEYS:
        return document | {path: value}
    defaults = _mapping(document.get("defaults"))
    if not path.startswith("check_bundles."):
        return document | {"defaults": _set([defaults], path.removeprefix("defaults.").split("."), value)}
    path, bundles = path.removeprefix("check_bundles."), list(map(_mapping, _listed(document.get("check_bundles"))))
    names = [str(bundle.get("name")) for bundle in bundles]
    # A bundle's name may hold dots.
    name = max((name for name in names if f"{path}.".startswith(f"{name}.")), key=len, default=None)
    if name is None:
        wanted = path.partition(".")[0]
        hint = did_you_mean(wanted, names) or f" The bundles are: {', '.join(names[:20])}."
        raise ValueError(f"there is no bundle {wanted!r}.{hint}")
    steps = path[len(name) + 1 :].removeprefix("checks.").removeprefix("defaults.").split(".")
    changed = [_in_bundle(defaults, each, steps, value) if str(each.get("name")) == name else each for each in bundles]
    return document | {"check_bundles": changed}


def _in_bundle(defaults: Level, bundle: Level, steps: list[str], value: str) -> Level:
    levels = [defaults, _mapping(bundle.get("defaults"))]
    if not steps[0].isdecimal():
        return bundle | {"defaults": _set(levels, steps, value)}
    checks, index = _listed(bundle.get("checks")), int(steps[0])
    if index >= len(checks):
        raise ValueError(f"there is no check {index}: this bundle has {len(checks)}, counted from 0")
    checks[index] = _set([*levels, _mapping(checks[index])], steps[1:], value)
    return bundle | {"checks": checks}


def _set(levels: Sequence[Level], steps: list[str], value: str) -> Level:
    """Returns the last level with the value set. The earlier levels are those that it inherits from."""
    level = levels[-1]
    filters = [str(name) for each in levels for name in _mapping(each.get("filters"))]
    match ["filters", *steps] if steps and steps[0] in filters and steps[0] not in _FILTER_GROUPS else steps:
        case [group, name, *field] if group in _FILTER_GROUPS and len(field) < 2:
            # Only `filters` merge, so a side's own filters are copied down before one of them is changed.
            owners = [level] if group == "filters" else [each for each in levels if group in each] or [level]
            named, key = _mapping(owners[-1].get(group)), "".join(field) or "value"
            fields = filter_fields(named.get(name, {})) | {key: _list(value) if key == "value" else value}
            return level | {group: named | {name: fields}}
        case [key] if key in (*CHECK_KEYS, *GLOBAL_KEYS) and key not in _FILTER_GROUPS:
            listed = _list(value if value.startswith("[") else f"[{value}]") if key in _LISTS else value
            return level | {key: listed}
        case [key] if key and key not in _FILTER_GROUPS:
            hint = did_you_mean(key, [*filters, *CHECK_KEYS, *GLOBAL_KEYS])
            raise ValueError(f"{key!r} is neither a key nor a filter at this level.{hint}")
    raise ValueError("the path must end in a key, in filters.NAME or in filters.NAME.FIELD")


def _list(value: str) -> Any:
    """`[a, b]` is a list of texts. Each is later read as its column's type."""
    if not (value.startswith("[") and value.endswith("]")):
        return value
    try:
        return yaml.load(value, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise ValueError("write a list as [a, b]") from None


def _mapping(written: Any) -> Level:
    if not isinstance(written, dict | None):
        raise ValueError("the config itself is not valid: run the command without -o to see why")
    return written or {}


def _listed(written: Any) -> list[Any]:
    return list(written) if isinstance(written, list) else []
