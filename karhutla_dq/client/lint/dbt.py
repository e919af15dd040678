"""What can be wrong with a project's dbt manifest, short of being unreadable."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from karhutla_dq.formats.dbt.config import dbt_folder_of
from karhutla_dq.formats.dbt.graph import DbtGraph
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.project.sources import SourceConfig

_WRITTEN_BY_HAND = (".sql", ".py", ".yml", ".yaml")


def dbt_problems(root: Path, graph: DbtGraph, sources: Mapping[str, SourceConfig]) -> Iterator[str]:
    if (catalog := graph.config.catalog) and fold(catalog) not in sources:
        yield f"config/sources.yaml has no catalog {catalog!r}.{did_you_mean(catalog, sources)}"
    for table, entries in graph.entries.items():
        for entry in (entry for entry in entries if "problem" in entry["kwargs"]):
            yield f"{entry['meta']['name']} of {table} cannot run. {entry['kwargs']['problem']}"
    if edited := _edited_since(graph.config.manifest_path(root), graph):
        yield f"{edited} was edited after dbt wrote the manifest, so the gate does not know of that. Run dbt again"


def _edited_since(manifest: Path, graph: DbtGraph) -> Path | None:
    """Only for a manifest in dbt's own target/. The time of a copy says nothing."""
    folder = dbt_folder_of(manifest)
    if folder is None or manifest.resolve().parent != folder / "target":
        return None
    own = (node for node in graph.manifest.nodes.values() if node.package_name == graph.manifest.project)
    tops = {"tests", "macros", *(part for node in own for part in Path(node.original_file_path).parts[:1])} - {"target"}
    files = [folder / "dbt_project.yml", *(file for top in sorted(tops) for file in (folder / top).rglob("*"))]
    written = manifest.stat().st_mtime
    newer = (
        file for file in files if file.suffix in _WRITTEN_BY_HAND and file.is_file() and file.stat().st_mtime > written
    )
    return next((file.relative_to(folder) for file in newer), None)
