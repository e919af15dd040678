"""What can be wrong with a project's dbt manifest, short of being unreadable."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from karhutla_dq.formats.dbt.edits import edit_since
from karhutla_dq.formats.dbt.graph import DbtGraph
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.project.sources import SourceConfig


def dbt_problems(root: Path, graph: DbtGraph, sources: Mapping[str, SourceConfig]) -> Iterator[str]:
    if (catalog := graph.config.catalog) and fold(catalog) not in sources:
        yield f"config/sources.yaml has no catalog {catalog!r}.{did_you_mean(catalog, sources)}"
    for table, entries in graph.entries.items():
        for entry in (entry for entry in entries if "problem" in entry["kwargs"]):
            yield f"{entry['meta']['name']} of {table} cannot run. {entry['kwargs']['problem']}"
    if edit := edit_since(graph.config.manifest_path(root), graph.manifest):
        yield edit
