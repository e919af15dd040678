"""A first project, from a dbt project's manifest. It connects to no database, and copies no password."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from karhutla_dq.advice.starter import NewProject, report_files, write_project, yaml_text
from karhutla_dq.config_files import parse_yaml
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.dbt.config import DbtConfig, dbt_folder_of
from karhutla_dq.formats.dbt.graph import DbtGraph, main_database, read_manifest
from karhutla_dq.names import DEFAULT_CATALOG, TableName, fold

_ENV_VAR = re.compile(r"""\{\{\s*env_var\(\s*['"](\w+)['"]\s*(?:,\s*['"]?(.*?)['"]?\s*)?\)\s*(?:\|\s*\w+\s*)*\}\}""")
_HAS_ROWS = {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}, "meta": {"name": "has_rows"}}


def start_from_dbt(root: Path, manifest_path: Path, duckdb: Path | None) -> tuple[NewProject, list[str]]:
    """Also gives notes for the user."""
    manifest, folder = read_manifest(manifest_path, str(manifest_path)), dbt_folder_of(manifest_path)
    database, notes, files = main_database(manifest), list[str](), {}
    profile = _profile(folder, manifest.adapter, database) if folder else {}
    settings = {"manifest": _relative(manifest_path, root)}
    if manifest.adapter == "duckdb":
        settings["duckdb"] = _relative(duckdb or _duckdb_file(folder, profile), root)
    elif duckdb:
        raise ConfigError(f"{manifest_path} is of dbt on PostgreSQL, so leave out --duckdb")
    else:
        is_usable = re.fullmatch(r"[a-z_]\w*", fold(database), re.A) and fold(database) != DEFAULT_CATALOG
        catalog = settings["catalog"] = fold(database) if is_usable else "dbt"
        sources = {"sources": {catalog: {"url": _url(profile, database, notes)}}}
        files["config/sources.yaml"] = yaml_text(
            "The database in which dbt builds. Use a login that only reads.", sources
        )
    graph = DbtGraph(manifest, DbtConfig.model_validate(settings))
    if not graph.tables:
        raise ConfigError(f"{manifest_path} has no model, seed or snapshot")
    files["config/project.yaml"] = yaml_text(
        "dbt's tables, tests and graph are read from its manifest.", {"dbt": settings}
    )
    read = {name for table in graph.tables.values() for name in table.built_from}
    files |= report_files({str(name): name.sql for name in sorted(graph.tables.keys() - read)}, sorted(graph.tables))
    for name in sorted(graph.tables.keys() - graph.entries.keys()):
        files[f"suites/{_file_name(name)}.json"] = json.dumps({"name": name.table, "expectations": [_HAS_ROWS]}) + "\n"
        notes.append(f"{name} has no dbt test, so its suite asks only that it has rows. `suggest` drafts a better one.")
    problems = [
        entry["kwargs"]["problem"] for each in graph.entries.values() for entry in each if "problem" in entry["kwargs"]
    ]
    notes += [f"{len(problems):,} of its rules cannot run yet. The first: {problems[0]}."] if problems else []
    return write_project(root, files, {}), notes


def _file_name(table: TableName) -> str:
    if re.search(r"[/\\]", str(table)):
        raise ConfigError(f"{table} has no dbt test, and no file can bear its name. Give it a test")
    return str(table)


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path.resolve(), root.resolve())).as_posix()


def _profile(folder: Path, adapter: str, database: str) -> dict[str, Any]:
    """The target of dbt's profiles.yml that the manifest is of, or nothing if that cannot be told."""
    places = (os.environ.get("DBT_PROFILES_DIR"), folder, Path.home() / ".dbt")
    path = next((file for place in places if place and (file := Path(place, "profiles.yml")).exists()), None)
    with suppress(ConfigError, OSError, LookupError, TypeError, AttributeError):
        name = parse_yaml((folder / "dbt_project.yml").read_bytes(), "")["profile"]
        profile = parse_yaml(path.read_bytes(), "")[name] if path else {}
        usual = os.environ.get("DBT_TARGET") or _value(profile.get("target", "default"))
        for _, target in sorted(profile["outputs"].items(), key=lambda pair: pair[0] != usual):
            named = _value(target.get("dbname") or target.get("database") or "")
            if target["type"] == adapter and (named or Path(_value(target.get("path", ""))).stem) == database:
                return dict(target)
    return {}


def _value(written: Any) -> str:
    return _ENV_VAR.sub(lambda found: os.environ.get(found[1], found[2] or ""), str(written))


def _duckdb_file(folder: Path | None, profile: dict[str, Any]) -> Path:
    if folder and profile.get("path") and (path := folder / _value(profile["path"])).is_file():
        return path
    raise ConfigError("The file in which dbt builds was not found through its profiles.yml. Name it with --duckdb FILE")


def _url(profile: dict[str, Any], database: str, notes: list[str]) -> str:
    def part(written: Any) -> str:
        """A variable stays one, unless the profile's default is in use."""
        found = _ENV_VAR.fullmatch(str(written))
        is_variable = found and (found[1] in os.environ or found[2] is None)
        return f"${{{found[1]}}}" if found and is_variable else quote(_value(written), safe="")

    if not (profile.get("host") and profile.get("user")):
        notes.append(
            "dbt's profile was not found. Set DBT_DATABASE_URL, as in postgresql://user:password@host/database."
        )
        return "${DBT_DATABASE_URL}"
    password = profile.get("password") or profile.get("pass") or ""
    variable = _ENV_VAR.fullmatch(str(password))
    if password and not variable:
        notes.append("The password in dbt's profile was not copied. Put it in PGPASSWORD, or in ~/.pgpass.")
    login = part(profile["user"]) + (f":${{{variable[1]}}}" if variable else "")
    options = "&".join(
        f"{key}={part(value)}"
        for key, value in profile.items()
        if key.startswith("ssl") and value and "key" not in key and "pass" not in key
    )
    place = f"{part(profile['host'])}:{part(profile.get('port', 5432))}/{quote(database, safe='')}"
    return f"postgresql://{login}@{place}" + f"?{options}" * bool(options)
