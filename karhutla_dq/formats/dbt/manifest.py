"""The parts of dbt's manifest.json that are read. Other keys are ignored, since dbt adds some with each release."""

import json
import re
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from karhutla_dq.errors import ConfigError
from karhutla_dq.strict import explain

VERSION = "v12"
MAX_BYTES = 512 * 1024 * 1024
ADAPTERS = ("duckdb", "postgres")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Dependencies(_Part):
    nodes: tuple[str, ...] = ()


class GenericTest(_Part):
    name: str
    namespace: str | None = None
    arguments: dict[str, Any] = Field(default={}, validation_alias=AliasChoices("kwargs"))


class Contract(_Part):
    enforced: bool = False


class NodeConfig(_Part):
    enabled: bool = True
    materialized: str = "source"
    custom_schema: str | None = Field(default=None, alias="schema")
    meta: dict[str, Any] | None = None
    contract: Contract | None = None
    # Of a seed
    delimiter: str = ","
    # Of a test
    severity: str = "error"
    where: str | None = None
    limit: int | None = None
    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"
    # Of a snapshot
    unique_key: str | list[str] | None = None
    check_cols: str | list[str] | None = None
    hard_deletes: str | None = None
    invalidate_hard_deletes: bool | None = None
    dbt_valid_to_current: str | None = None
    snapshot_meta_column_names: dict[str, str | None] | None = None


class Age(_Part):
    count: int | None = None
    period: str | None = Field(default=None, pattern="^(minute|hour|day)$")


class Freshness(_Part):
    warn_after: Age | None = None
    error_after: Age | None = None
    filter: str | None = None


class Node(_Part):
    """A model, seed, snapshot, source, test, exposure or metric."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str
    original_file_path: str = ""
    description: str | None = None
    config: NodeConfig = Field(default_factory=NodeConfig)
    meta: dict[str, Any] | None = None
    depends_on: Dependencies = Field(default_factory=Dependencies)
    database: str | None = None
    schema_name: str = Field(default="", alias="schema")
    alias: str | None = None
    identifier: str | None = None
    relation_name: str | None = None
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    language: str = "sql"
    raw_code: str = ""
    compiled_code: str | None = None
    test_metadata: GenericTest | None = None
    attached_node: str | None = None
    file_key_name: str | None = None
    column_name: str | None = None
    source_name: str | None = None
    freshness: Freshness | None = None
    loaded_at_field: str | None = None
    loaded_at_query: str | None = None

    @property
    def is_ephemeral(self) -> bool:
        return self.config.materialized == "ephemeral"

    @property
    def is_stored(self) -> bool:
        """True if it is a table or a view in dbt's database."""
        return self.resource_type in ("model", "seed", "snapshot", "source") and not self.is_ephemeral


class Manifest(_Part):
    adapter: str
    project: str
    nodes: dict[str, Node]
    """Those that are enabled, of every kind."""
    tests: tuple[Node, ...] = ()
    """The root project's own, enabled or not."""
    overrides: frozenset[str]
    """The names of the root project's own macros, less any adapter's prefix. They can replace dbt's or a package's."""


def parse_manifest(content: bytes, label: str) -> Manifest:
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{label} is larger than {MAX_BYTES // 2**20} MiB, the limit for a dbt manifest")
    try:
        document = json.loads(content)
        metadata = document["metadata"]
        kind, version = re.findall(r"/([\w-]+)/(v\w+)\.json", metadata["dbt_schema_version"])[0]
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{label} is not whole JSON: {error}. If dbt is writing it, try again") from None
    except (LookupError, TypeError):
        raise ConfigError(f"{label} is not a dbt manifest: it names no dbt_schema_version") from None
    if kind != "manifest":
        raise ConfigError(f"{label} is dbt's {kind}, not its manifest. Name target/manifest.json")
    if version != VERSION:
        raise ConfigError(f"{label} is a dbt manifest {version}. Only {VERSION} can be read, as dbt 1.8 to 1.11 write")
    if (adapter := metadata.get("adapter_type")) not in ADAPTERS:
        raise ConfigError(f"{label} is of dbt on {adapter}. Only dbt on DuckDB or PostgreSQL can be gated")
    try:
        sections = [document["nodes"], document["sources"], document["exposures"]]
        sections += [document.get(name) or {} for name in ("metrics", "semantic_models", "saved_queries", "functions")]
        nodes = {key: node for section in sections for key, node in section.items()}
        project = metadata["project_name"]
        macros = [macro["name"] for macro in document["macros"].values() if macro["package_name"] == project]
        overrides = {name.rpartition("__")[2] for name in macros}
        disabled = [node for each in (document.get("disabled") or {}).values() for node in each]
        tests = [node for node in disabled if node["resource_type"] == "test"]
        manifest = Manifest.model_validate(
            {"adapter": adapter, "project": project, "nodes": nodes, "tests": tests, "overrides": overrides}
        )
    except ValidationError as error:
        raise ConfigError(f"{label}: {explain(error)}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{label} is not a whole dbt manifest: {type(error).__name__}: {error}") from None
    enabled = {key: node for key, node in manifest.nodes.items() if node.config.enabled}
    every = (*manifest.nodes.values(), *manifest.tests)
    own = tuple(node for node in every if (node.resource_type, node.package_name) == ("test", project))
    return manifest.model_copy(update={"nodes": enabled, "tests": own})
