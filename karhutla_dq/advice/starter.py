"""A first project, from data files. It never overwrites a file."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import yaml
from python_calamine import CalamineError, CalamineWorkbook

from karhutla_dq.advice.drafting import Draft, draft_suite
from karhutla_dq.advice.helpful_types import helpful_types
from karhutla_dq.advice.personal import MASKS
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName, quote
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.open import open_dataset
from karhutla_dq.readers.paths import lake_folder, matching_paths, type_by_ending
from karhutla_dq.sql.nodes import Literal

_WORKSPACE = (
    "load_from:\n  - python_module:\n      module_name: karhutla_dq.definitions\n      location_name: karhutla-dq\n"
)
_SUPPORT_FILES = {
    "workspace.yaml": _WORKSPACE,
    "dagster.yaml": "telemetry:\n  enabled: false\n",
    ".gitignore": "# The warehouse, the archive and the keys.\n.karhutla/\n.tmp_dagster_home*/\n",
    ".github/CODEOWNERS": (
        "# The gate is as strict as these files. Name your reviewers, and require two approvals on the main branch.\n"
        "/suites/ @your-org/data-reviewers\n/config/ @your-org/data-reviewers\n/.github/ @your-org/data-reviewers\n"
    ),
}
_EMPTY_PROJECT = {
    "config/tables.yaml": "tables:\n  # warehouse.main.orders:\n  #   file: data/orders.csv\n",
    "config/reports.yaml": "# reports:\n#   order_count:\n#     sql: SELECT count(*) AS orders FROM orders\n",
    "suites/README.md": "Draft a suite with `karhutla-dq suggest FILE -o suites/warehouse.main.T.json`\n",
}


@dataclass(frozen=True)
class NewProject:
    written: list[str]
    kept: list[str]
    """Files that were there already."""
    drafts: dict[TableName, Draft]


@dataclass(frozen=True)
class _SourceTable:
    path: Path | str
    """A path, or an `s3://` URL."""
    read: ReadOptions
    table: str | None = None
    """The table's name, if the file is a DuckDB database."""

    def entry(self, root: Path) -> dict[str, Any]:
        """The table's entry in tables.yaml."""
        where = self.path
        if isinstance(where, Path):
            where = Path(os.path.relpath(where.resolve(), root.resolve())).as_posix()
        if self.table:
            return {"duckdb": {"path": where, "table": self.table}}
        options = self.read.model_dump(mode="json", exclude_unset=True)
        return {"file": where, "read": options} if options else {"file": where}


def start_project(root: Path, sources: Sequence[tuple[Path | str, ReadOptions]]) -> NewProject:
    """Writes a project with a drafted suite for each source. If any source cannot be read, nothing is written."""
    tables: dict[TableName, dict[str, Any]] = {}
    drafts, problems = {}, []
    origins = _source_tables(sources)
    for origin in origins:
        name = _table_name(origin, tables, alone=sum(each.path == origin.path for each in origins) == 1)
        try:
            with open_dataset(origin.path, origin.table, origin.read) as dataset:
                drafts[name], tables[name] = draft_suite(dataset), origin.entry(root)
                if types := helpful_types(dataset):
                    tables[name]["types"] = types
                tables[name]["controls"] = {"usual_volume": {"usual": {"count": "rows"}, "severity": "warning"}}
        except DataError as error:
            problems.append(f"Sheet {origin.read.sheet!r} of {error}" if origin.read.sheet else str(error))
    if problems:
        hint = ["To give one file options of its own, add: --from FILE OPTIONS"] if len(origins) > 1 else []
        raise DataError("\n".join([*problems, *hint]))
    return write_project(root, _project_files(tables, drafts) if tables else _EMPTY_PROJECT, drafts)


def write_project(root: Path, own: dict[str, str], drafts: dict[TableName, Draft]) -> NewProject:
    """Writes these files, and those that every project has."""
    if taken := [name for name in own if os.path.lexists(root / name)]:
        raise ConfigError(
            f"{root / taken[0]} exists already, so nothing was written. Give a new folder, or use `suggest`"
        )
    kept = [name for name in _SUPPORT_FILES if os.path.lexists(root / name)]
    new = {name: text for name, text in (own | _SUPPORT_FILES).items() if name not in kept}
    try:
        for label, text in new.items():
            (root / label).parent.mkdir(parents=True, exist_ok=True)
            with (root / label).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be written: {error.strerror}") from None
    return NewProject(list(new), kept, drafts)


def suite_text(draft: Draft, name: str) -> str:
    """The draft as JSON, with one rule on each line, so that a change reads well in a review."""
    rules = ",\n".join(f"    {json.dumps(rule, ensure_ascii=False)}" for rule in draft.expectations)
    return f'{{\n  "name": {json.dumps(name, ensure_ascii=False)},\n  "expectations": [\n{rules}\n  ]\n}}\n'


def _source_tables(sources: Sequence[tuple[Path | str, ReadOptions]]) -> list[_SourceTable]:
    """The tables in the sources. A file given with its own options uses them, even if its folder is given too."""
    named = {given.resolve() for given, read in sources if isinstance(given, Path) and read.model_fields_set}
    found: dict[tuple[Path | str, str | None], _SourceTable] = {}
    for given, read in sources:
        if isinstance(given, str):
            found[given, None] = _SourceTable(given, read)
            continue
        for path in _files_in(given):
            if path.resolve() not in named or (path == given and read.model_fields_set):
                found |= {(path.resolve(), each.table or each.read.sheet): each for each in _tables_in(path, read)}
    return list(found.values())


def _files_in(given: Path) -> list[Path]:
    """The data files at a path, without READMEs and the lock and index files of Excel and macOS."""
    if lake_folder(str(given)):
        return [given.resolve()]
    if not given.is_dir():
        # A path that matches nothing is left for the reader to refuse, with the nearest spelling.
        return [path for path in matching_paths(given) if not path.name.startswith("~$")] or [given]
    files = sorted(
        path for path in given.iterdir() if (path.is_file() and type_by_ending(path)) or lake_folder(str(path))
    )
    if not (paths := [path for path in files if not re.match(r"[._]|~\$|readme\.", path.name, re.IGNORECASE)]):
        kinds = "CSV, Parquet, JSON, xlsx or DuckDB file, and no lake table"
        raise DataError(f"The folder {given} holds no {kinds}. Deeper folders are not searched, so name one of those")
    return paths


def _tables_in(path: Path, read: ReadOptions) -> list[_SourceTable]:
    kind = path.is_file() and (read.file_type or type_by_ending(path))
    try:
        if kind == "duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                found = connection.sql("SELECT schema_name, table_name FROM duckdb_tables() ORDER BY ALL").fetchall()
            names = [table if schema == "main" else f"{quote(schema)}.{quote(table)}" for schema, table in found]
            return [_SourceTable(path, read, name) for name in names] or [_SourceTable(path, read)]
        if kind == "xlsx" and read.sheet is None:
            with CalamineWorkbook.from_path(path) as workbook:
                sheets = [workbook.get_sheet_by_name(name) for name in workbook.sheet_names]
            if len(names := [sheet.name for sheet in sheets if sheet.height > 1 and sheet.width > 1]) > 1:
                return [_SourceTable(path, read.model_copy(update={"sheet": name})) for name in names]
    except (duckdb.Error, CalamineError, OSError):
        pass  # The reader says why the file cannot be opened, and what to do.
    return [_SourceTable(path, read)]


def _table_name(origin: _SourceTable, taken: dict[TableName, Any], *, alone: bool) -> TableName:
    written = origin.table or (not alone and origin.read.sheet) or Path(str(origin.path).removesuffix(".gz")).stem
    plain = unicodedata.normalize("NFKD", written).encode("ascii", "ignore").decode().lower()
    stem = "_".join(re.findall("[a-z0-9]+", plain)) or "data"
    stem = f"t_{stem}" if stem[0].isdigit() else stem
    names = (TableName.qualify(f"{stem}_{number}" if number > 1 else stem) for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _project_files(tables: dict[TableName, dict[str, Any]], drafts: dict[TableName, Draft]) -> dict[str, str]:
    files = {f"suites/{name}.json": suite_text(draft, name.table) for name, draft in drafts.items()}
    files["config/tables.yaml"] = yaml_text(
        "Where each table comes from, and its controls.", {"tables": {str(n): t for n, t in tables.items()}}
    )
    files |= report_files({name.table: quote(name.table) for name in tables}, tables)
    if tagged := {
        f"{name}.{_part(column)}": tag for name, draft in drafts.items() for column, tag in draft.tags.items()
    }:
        tags = {tag: {"mask": MASKS.get(tag, "redact")} for tag in sorted(set(tagged.values()))}
        comment = "Columns that look personal. Reports see them masked. Check this list: it is a guess."
        files["config/classification.yaml"] = yaml_text(comment, {"tags": tags, "columns": tagged})
    return files


def report_files(counted: Mapping[str, str], tables: Iterable[TableName]) -> dict[str, str]:
    """A first report, and a checkpoint. `counted` gives the SQL name of each table of the report, by its title."""
    counts = "\nUNION ALL ".join(
        f"SELECT {Literal(title).text} AS source, count(*) AS row_count FROM {name}" for title, name in counted.items()
    )
    files = {}
    files["config/reports.yaml"] = (
        "# A report is signed only when someone else has verified every table that it reads.\n"
        "reports:\n  overview:\n    description: The number of rows in each table.\n    sql: |\n"
        + "".join(f"      {line}\n" for line in [*counts.splitlines(), "ORDER BY source"])
    )
    validations = [{"table": str(name)} for name in tables]
    daily = {"validations": validations, "schedule": {"cron": "0 6 * * *"}, "reports": ["overview"]}
    files["config/checkpoints/daily.yaml"] = yaml_text(
        "Runs each morning while `karhutla-dq dev` or Dagster is up.", daily
    )
    return files


def _part(column: str) -> str:
    return quote(column) if "." in column or '"' in column else column


def yaml_text(comment: str, content: Any) -> str:
    return f"# {comment}\n" + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
