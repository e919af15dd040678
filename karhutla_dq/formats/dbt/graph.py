"""A manifest's tables under their names in the project, what each is built from, and which tests each answers for."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.dbt import rules
from karhutla_dq.formats.dbt.config import DbtConfig, DbtTable, Seed
from karhutla_dq.formats.dbt.manifest import MAX_BYTES, Manifest, Node, parse_manifest
from karhutla_dq.formats.dbt.statements import Statements, is_plain_name
from karhutla_dq.names import DEFAULT_CATALOG, TableName, did_you_mean, fold, quote

_PLACE = "config/project.yaml: dbt"
# A file's path, a function that may read one, a table in another database, or Jinja that was not compiled.
_READS_OUTSIDE = re.compile(
    r"""\b(from|join)\s*(['"]|\w+\.|(?!(values|range|generate_series|unnest)\b)\w+\s*\()|\{[{%]""", re.I
)


class DbtGraph:
    def __init__(self, manifest: Manifest, config: DbtConfig) -> None:
        self.manifest, self.config = manifest, config
        self._inputs = cache(self._inputs_of)
        stored = [node for node in manifest.nodes.values() if node.is_stored]
        self._database = main_database(manifest)
        self._catalog = config.catalog or DEFAULT_CATALOG
        self.names = {node.unique_id: self._name_of(node) for node in stored}
        """Each stored node's table, by its id. A source may be the same table as a seed or a model."""
        self._statements = Statements(manifest, self.names, {node.database: self._catalog for node in stored})
        self.entries: dict[TableName, list[rules.Entry]] = defaultdict(list)
        self.tables: dict[TableName, DbtTable] = {}
        self._check_config(stored)
        read = {key for node in manifest.nodes.values() for key in node.depends_on.nodes}
        for node in sorted(stored, key=lambda node: node.resource_type == "source"):
            self._add(node, is_read=node.unique_id in read)
        for test in (node for _, node in sorted(manifest.nodes.items()) if node.resource_type == "test"):
            entries = list(rules.of_test(test, self._statements))
            for table in self._hosts(test):
                self.entries[table] += entries
        exposures = (node for node in manifest.nodes.values() if node.resource_type == "exposure")
        self.exposures = {node.name: self._inputs(node.unique_id) for node in exposures}

    def inputs_of(self, node_id: str) -> tuple[TableName, ...]:
        """Nothing for a node that this manifest lacks."""
        return self._inputs(node_id) if node_id in self.manifest.nodes else ()

    def _name_of(self, node: Node) -> TableName:
        return TableName(self._catalog, node.schema_name, node.identifier or node.alias or node.name)

    def _check_config(self, stored: list[Node]) -> None:
        if (self.manifest.adapter == "duckdb") != bool(self.config.duckdb):
            key = "duckdb" if self.config.catalog else "catalog"
            raise ConfigError(f"{_PLACE}: the manifest is of dbt on {self.manifest.adapter}, which takes the key {key}")
        models = [node.name for node in stored if node.resource_type != "source"]
        for key in ("not_reproducible", "tagged_by_hand"):
            for name in (name for name in getattr(self.config, key) if name not in models):
                raise ConfigError(f"{_PLACE} > {key}: dbt has no model {name!r}.{did_you_mean(name, models)}")
        first: dict[TableName, Node] = {}
        for node in stored:
            other = first.setdefault(self.names[node.unique_id], node)
            if self._relation_of(other) != self._relation_of(node):
                both = f"{other.unique_id} and {node.unique_id} would both be {self.names[node.unique_id]}"
                raise ConfigError(f"{self.config.manifest}: {both}. Give one of them another schema or alias")
            if self.config.catalog and fold(node.database or "") != fold(self._database):
                elsewhere = f"{node.unique_id} is in the database {node.database}, and the rest in {self._database}"
                raise ConfigError(f"{self.config.manifest}: {elsewhere}. A catalog is one database")

    def _relation_of(self, node: Node) -> str:
        if node.relation_name and not is_plain_name(node.relation_name):
            return node.relation_name
        # With no database, so that the file may have been renamed since dbt built it.
        database = [node.database] if node.database and fold(node.database) != fold(self._database) else []
        parts = [*database, *self.names[node.unique_id].parts[1:]]
        return ".".join(quote(fold(part) if self.config.duckdb else part) for part in parts)

    def _add(self, node: Node, *, is_read: bool) -> None:
        table, inputs = self.names[node.unique_id], self._inputs(node.unique_id)
        entries = list(rules.of_freshness(node, self._statements))
        code, is_compared = None, False
        if node.resource_type in ("model", "snapshot"):
            entry = rules.of_model(node, table, self._statements)
            code = node.raw_code if node.language != "sql" else entry["kwargs"].get("sql", node.raw_code)
            # With no `ref` it may still name a table, which the rule then brings onto the chain. On DuckDB it more
            # often reads a file, which no rule can.
            reads_tables = bool(inputs or self.config.catalog) or f"{quote(self._catalog)}." in code
            can_run = node.language == "sql" and (reads_tables or not _READS_OUTSIDE.search(code))
            is_compared = can_run and node.name not in self.config.not_reproducible
            entries += [entry] * is_compared
        if entries:
            self.entries[table] += entries
        if table not in self.tables and (node.resource_type != "source" or is_read or entries):
            self.tables[table] = DbtTable(
                node_id=node.unique_id,
                name=node.name,
                kind="source" if node.resource_type == "source" else node.config.materialized,
                relation=self._relation_of(node),
                built_from=tuple(name for name in inputs if name != table),
                description=node.description or "",
                code=code,
                is_compared=is_compared,
                asset_key=_asset_key(node),
                seed=self._seed(node),
            )

    def _seed(self, node: Node) -> Seed | None:
        is_own = (node.resource_type, node.package_name) == ("seed", self.manifest.project)
        is_compared = is_own and node.name not in self.config.not_reproducible
        return Seed(node.original_file_path, node.config.delimiter) if is_compared else None

    def _inputs_of(self, key: str) -> tuple[TableName, ...]:
        """The nearest tables upstream of a node, past ephemeral models and metrics."""
        found: set[TableName] = set()
        for other in self.manifest.nodes[key].depends_on.nodes:
            if other not in self.manifest.nodes:
                raise ConfigError(f"{self.config.manifest}: {key} depends on {other}, which is disabled or missing")
            found.update([self.names[other]] if other in self.names else self._inputs(other))
        return tuple(sorted(found))

    def _hosts(self, test: Node) -> list[TableName]:
        """The tables whose gate the test closes. Every test has at least one."""
        subject = self._statements.subject_of(test)
        tested = [subject] if subject else test.depends_on.nodes
        inputs = self._inputs(test.unique_id)
        tables = {table for key in tested for table in self._holders(key)} or set(inputs)
        # A test that compares a model with its own source says nothing against that source.
        last = tables - self._upstream(tables) if len(tables) > 1 else tables
        return sorted(last or tables or (name for name, table in self.tables.items() if not table.built_from))

    def _holders(self, key: str) -> set[TableName]:
        """A node's table or, for an ephemeral model, the nearest tables that are built on it."""
        if key in self.names:
            return {self.names[key]}
        readers = (node for node in self.manifest.nodes.values() if key in node.depends_on.nodes)
        return {table for node in readers if node.resource_type != "test" for table in self._holders(node.unique_id)}

    def _upstream(self, tables: Iterable[TableName]) -> set[TableName]:
        found, waiting = set[TableName](), list(tables)
        while waiting:
            new = set(self.tables[waiting.pop()].built_from) - found
            found |= new
            waiting += new
        return found


def main_database(manifest: Manifest) -> str:
    """The one that holds most of dbt's tables. Sources count only if there is nothing else."""
    stored = [node for node in manifest.nodes.values() if node.is_stored]
    built = [node for node in stored if node.resource_type != "source"] or stored
    return Counter(node.database or "" for node in built).most_common(1)[0][0] if built else ""


def _asset_key(node: Node) -> tuple[str, ...]:
    settings = (node.config.meta or node.meta or {}).get("dagster")
    if chosen := isinstance(settings, dict) and settings.get("asset_key"):
        return (chosen,) if isinstance(chosen, str) else tuple(map(str, chosen))
    if node.version:
        return (node.alias or node.name,)
    return tuple(filter(None, [node.source_name or node.config.custom_schema, node.name]))


def read_manifest(path: Path, label: str) -> Manifest:
    try:
        with path.open("rb") as file:
            return parse_manifest(file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1), label)
    except OSError as error:
        raise _unreadable(label, error) from None


def read_graph(root: Path, config: DbtConfig) -> DbtGraph:
    """The manifest as it is now. It is parsed again only when the file has been written."""
    path = config.manifest_path(root)
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(config.manifest, error) from None
    return _graph(path, config, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _graph(path: Path, config: DbtConfig, stamp: tuple[int, ...]) -> DbtGraph:
    try:
        return DbtGraph(read_manifest(path, config.manifest), config)
    except RecursionError:
        raise ConfigError(f"{config.manifest}: its ephemeral models are built from one another") from None


def _unreadable(label: str, error: OSError) -> ConfigError:
    return ConfigError(f"dbt's manifest {label} cannot be read: {error.strerror}. `dbt compile` writes it")
