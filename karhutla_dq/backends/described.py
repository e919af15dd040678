"""A dataset of which more is known than its rows and their DuckDB types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from karhutla_dq.backends.source import Dataset
from karhutla_dq.rules.surroundings import Surroundings

Zones = Callable[[], Mapping[str, str]]


@dataclass(frozen=True)
class DescribedDataset(Dataset):
    loaded: bool = False
    """True for a table of the warehouse itself, whose DECIMAL columns may have been read from text."""
    zones: Zones = dict
    """Gives the time zones that the data names, by folded column. A database names none, and keeps instants in UTC."""
    surroundings: Surroundings | None = None
    """For a project's table: the other tables and the earlier figures that its controls compare with."""


def with_zones(dataset: Dataset, zones: Zones) -> DescribedDataset:
    return DescribedDataset(**vars(dataset), zones=zones)
