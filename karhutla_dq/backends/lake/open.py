"""Opens a lake table by its folder, or by its name in a lake of config/sources.yaml."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from karhutla_dq.backends.lake.store import StoreError, needs_extra, store_of
from karhutla_dq.backends.lake.table import LakeTable, library_errors
from karhutla_dq.config_files import expand_variables
from karhutla_dq.names import TableName, fold, is_url
from karhutla_dq.project.sources import SECRET_PROPERTY, SourceConfig, secrets_in


def open_folder(folder: str, kind: str) -> LakeTable:
    """`kind` is Delta or Iceberg."""
    with needs_extra(kind.lower(), f"a table in the {kind} format"):
        if kind == "Delta":
            from karhutla_dq.backends.lake.delta import Delta as opener
        else:
            from karhutla_dq.backends.lake.iceberg import in_folder as opener  # type: ignore[assignment]
    return opener(folder)


def open_named(root: Path, config: SourceConfig, name: TableName) -> tuple[TableName, LakeTable] | None:
    """The table, and its name as the lake spells it. None if there is none. `root` is the project's folder."""
    place = f"config/sources.yaml: {name.key[0]}"
    if config.delta:
        folder = expand_variables(config.delta, place).rstrip("/")
        return _open_delta(folder if is_url(folder) else str(root / Path(folder).expanduser()), name)
    assert config.iceberg
    with needs_extra("iceberg", "an Iceberg catalog"):
        from karhutla_dq.backends.lake.iceberg import Iceberg, open_catalog, require_right_name

    properties = {key: expand_variables(value, place) for key, value in config.iceberg.items()}
    properties |= _from_root(root, properties)
    secrets = [value for key, value in properties.items() if SECRET_PROPERTY.search(key)]
    secrets += [secret for value in properties.values() for secret in secrets_in(value)]
    with open_catalog(properties.pop("name", name.key[0]), properties, secrets) as catalog:
        schema = _spelled(name, name.schema, (parts[0] for parts in catalog.list_namespaces()))
        table = schema and _spelled(name, name.table, (parts[-1] for parts in catalog.list_tables((schema,))))
        if not (schema and table):
            require_right_name(catalog)
            return None
        found = catalog.load_table((schema, table))
        return TableName(name.key[0], schema, table), Iceberg(found.metadata, found.io.properties)


def _from_root(root: Path, properties: Mapping[str, str]) -> dict[str, str]:
    """The `uri` of a SQLite catalog, made absolute. It must exist, or SQLite would create it."""
    scheme, _, file = properties.get("uri", "").partition(":///")
    if scheme != "sqlite" or "?" in file:
        return {}
    if not (root / file).is_file():
        raise StoreError(f"There is no Iceberg catalog at {root / file}")
    return {"uri": f"sqlite:///{root / file}"}


def _open_delta(folder: str, name: TableName) -> tuple[TableName, LakeTable] | None:
    store = store_of(folder)
    with library_errors(folder, lambda: store.secrets):
        if not store.has_folder(folder):
            raise StoreError(f"The lake {name.key[0]} cannot be read: there is no folder {folder}")
        schema = _spelled(name, name.schema, store.children(folder))
        table = schema and _spelled(name, name.table, store.children(f"{folder}/{schema}"))
        if not (schema and table and store.has_folder(f"{folder}/{schema}/{table}/_delta_log")):
            return None
    return TableName(name.key[0], schema, table), open_folder(f"{folder}/{schema}/{table}", "Delta")


def _spelled(name: TableName, part: str, known: Iterable[str]) -> str | None:
    """The lake's own spelling of one part of the name. Only a listed name is used, so none leads out of the lake."""
    matches = sorted({each for each in known if fold(each) == fold(part)})
    if len(matches) > 1:
        raise StoreError(f"{name} could mean {' or '.join(matches)}, which differ only in case. Rename one of them")
    return matches[0] if matches else None
