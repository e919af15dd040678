"""The key `dbt` of config/project.yaml, and what the rest of the project knows of one of dbt's tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from karhutla_dq.names import TableName
from karhutla_dq.strict import Strict

SUITE = "dbt"
MATCHES_ITS_SQL = "matches_its_sql"
"""The name of the rule that compares a model's rows with what its SQL gives now."""

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class DbtConfig(Strict):
    """Where a dbt project's manifest is, and where it builds."""

    manifest: _Text
    """The path of its `manifest.json`, from this project's folder."""
    catalog: _Text | None = None
    """For PostgreSQL: the catalog of `sources.yaml` in which dbt builds."""
    duckdb: _Text | None = None
    """For DuckDB: the file in which dbt builds. Its tables are copied into the warehouse."""
    not_reproducible: tuple[_Text, ...] = ()
    """The models and seeds whose rows are not expected to equal what their SQL or their file gives now."""
    tagged_by_hand: tuple[_Text, ...] = ()
    """The models that take no tag from their inputs, since `classification.yaml` names all their sensitive columns."""

    @model_validator(mode="after")
    def _one_database(self) -> Self:
        if (self.catalog is None) == (self.duckdb is None):
            raise ValueError("say where dbt builds, with one of catalog (PostgreSQL) and duckdb (a file)")
        return self

    def manifest_path(self, root: Path) -> Path:
        return root / Path(self.manifest).expanduser()


def dbt_folder_of(manifest: Path) -> Path | None:
    """The dbt project's folder, if the manifest lies within it."""
    return next((each for each in manifest.resolve().parents if (each / "dbt_project.yml").exists()), None)


@dataclass(frozen=True)
class Seed:
    file: str
    """Its path from the dbt project's folder."""
    delimiter: str


@dataclass(frozen=True)
class DbtTable:
    """A model, seed, snapshot or source."""

    node_id: str
    name: str
    kind: str
    """`source`, or its materialization, such as `seed`, `view` or `incremental`."""
    relation: str
    """What goes after FROM to read it in dbt's own database."""
    built_from: tuple[TableName, ...]
    description: str
    code: str | None
    """The SQL or Python that builds it."""
    is_compared: bool
    """True if it has the rule MATCHES_ITS_SQL."""
    asset_key: tuple[str, ...]
    """The key that dagster-dbt gives it by default."""
    seed: Seed | None = None
    """For a seed of the project's own that must hold its file's rows."""

    @property
    def shows_when_stale(self) -> bool:
        """True if rows from older inputs cannot go unnoticed: a view has none, and a rule would find them."""
        return self.kind == "view" or self.is_compared

    @property
    def is_dated_by_writes(self) -> bool:
        """False for a view, and for a table that a sound build may leave untouched and a rule judges instead."""
        return self.kind == "table" or not self.shows_when_stale
