"""Puts a project's checks on dagster-dbt's assets. It reads their metadata, and imports nothing of dagster-dbt."""

import fcntl
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.outline import Outline

if TYPE_CHECKING:
    from karhutla_dq.client.client import Client
    from karhutla_dq.orchestration.outcomes import RunOutcome


def keys_of_dbt_assets(outline: Outline, definitions: Iterable[dg.AssetsDefinition]) -> dict[TableName, dg.AssetKey]:
    """The key of each of dbt's tables that these build or read, under whatever translator they have."""
    if "config/tables.yaml" in outline.broken or "config/project.yaml" in outline.broken:
        return {}  # That is shown as a broken file.
    if (graph := outline.project.dbt) is None:
        raise ConfigError("dbt_assets needs the key `dbt` in config/project.yaml, to say where dbt's manifest is")
    built, read = {}, {}
    for spec in (spec for each in definitions for spec in each.specs):
        node_id = spec.metadata.get("dagster_dbt/unique_id")
        if node_id is None:
            raise ConfigError(f"dbt_assets takes the assets of dagster-dbt, and {spec.key.to_user_string()} is none")
        built[node_id] = spec.key
        manifest, translator = (
            spec.metadata["dagster_dbt/manifest"].manifest,
            spec.metadata["dagster_dbt/dagster_dbt_translator"],
        )
        for source in (graph.tables[name] for name in graph.inputs_of(node_id)):
            if source.node_id in manifest["sources"] and source.node_id not in read:
                read[source.node_id] = translator.get_asset_spec(manifest, source.node_id, None).key
    keys = read | built
    return {name: keys[table.node_id] for name, table in graph.tables.items() if table.node_id in keys}


def copy_for_checks(loader: "Client", outline: Outline, table: TableName) -> Iterator["RunOutcome"]:
    """Brings up to date the copies of all that a table's checks read, since dbt's assets do not. It yields failures."""
    from karhutla_dq.orchestration import steps
    from karhutla_dq.orchestration.outcomes import TableFailed

    needed = [outline.tables[name] for name in outline.needed_for([table])]
    outline.project.state.mkdir(mode=0o700, exist_ok=True)
    # Checks may run side by side. Two that copied one table would each undo the other's snapshot.
    with (outline.project.state / "dbt-copies.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        copies = sorted((each for each in needed if each.config.dbt), key=lambda each: each.depth)
        outcomes = [outcome for each in copies for outcome in steps.load(loader, each.name)]
    yield from (outcome for outcome in outcomes if isinstance(outcome, TableFailed))
