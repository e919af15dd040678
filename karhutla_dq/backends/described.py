"""What some data says of its types, beyond DuckDB's names for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from karhutla_dq.backends.source import Dataset

Zones = Callable[[], Mapping[str, str]]


@dataclass(frozen=True)
class DescribedDataset(Dataset):
    loaded: bool = False
    """True for a table of the warehouse itself, whose DECIMAL columns may have been read from text."""
    zones: Zones = dict
    """Gives the time zones that the data names, by folded column. A database names none, and keeps instants in UTC."""


def with_zones(dataset: Dataset, zones: Zones) -> DescribedDataset:
    return DescribedDataset(**vars(dataset), zones=zones)
