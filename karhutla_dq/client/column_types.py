"""Gives a load's rows the types that tables.yaml declares or that the table has, if no value changes by it.

What does not fit is told in names and counts, as a ConfigError, so that Dagster and alerts may show it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from karhutla_dq.backends.source import Dataset
from karhutla_dq.client.connection import Connection
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.sql.conversions import NUMBERS, converted, decimals_in, would_change
from karhutla_dq.sql.kinds import MAX_DIGITS, WHOLE_DIGITS, Kind, fixed_point, is_fixed_point, kind_of, scale_of


@dataclass(frozen=True)
class TypedRows:
    relation: str
    types: Mapping[str, str]
    too_narrow: Mapping[str, str]
    """The table's columns that need a wider type before they can take these rows, with the types that they have."""

    def widen(self, connection: Connection, table: TableName) -> None:
        for name, old in self.too_narrow.items():
            # If another load has widened it further meanwhile, this would round its values.
            now = connection.query(f"DESCRIBE SELECT {quote(name)} FROM {table.sql}").read_all()[1][0].as_py()
            if now != old:
                continue
            kind = self.types[name]
            try:
                connection.execute(f"ALTER TABLE {table.sql} ALTER {quote(name)} TYPE {kind}")
            except Refused as refusal:
                if refusal.status != Status.INVALID_ARGUMENT:
                    raise
                raise ConfigError(
                    f"{name} must become {kind} to take the new rows, and {table} does not allow that"
                ) from None


def with_declared_types(dataset: Dataset, declared: Mapping[str, str], source: str) -> TypedRows:
    """The rows for a new table: each column in its declared type, or else in its own."""
    found = dataset.source.columns(dataset.relation)
    _require_columns(found, declared, source, "Mend the source, or `types` in config/tables.yaml")
    by_name = _folded(declared)
    types = {name: by_name.get(fold(name), kind) for name, kind in found.items()}
    return TypedRows(_cast(dataset, found, types, declared, source), types, {})


def with_stored_types(
    dataset: Dataset, stored: Mapping[str, str], declared: Mapping[str, str], source: str
) -> TypedRows:
    """The rows to add to a table. A column of numbers whose type came from a file widens to take more decimals."""
    found = dataset.source.columns(dataset.relation)
    advice = "Mend the file, or change the table with ALTER TABLE"
    _require_columns(found, {**declared, **stored}, source, advice)
    known, given, own = _folded(stored), _folded(declared), _folded(found)
    if extra := [name for name in found if fold(name) not in known]:
        raise ConfigError(f"{source} was not loaded: the table has no columns {', '.join(extra)}. {advice}")
    widened = {}
    for name, kind in stored.items():
        wanted = given.get(fold(name)) or _type_for_both(dataset, name, own[fold(name)], kind)
        if wanted != kind:
            if not _holds(wanted, kind):
                raise ConfigError(
                    f"{source} was not loaded: `types` makes {name} {wanted}, and the table holds it as {kind}. "
                    "Drop the table and load its days again, or make `types` agree with it"
                )
            widened[name] = wanted
    types = {**stored, **widened}
    return TypedRows(_cast(dataset, found, types, declared, source), types, {name: stored[name] for name in widened})


def _folded(types: Mapping[str, str]) -> dict[str, str]:
    return {fold(name): kind for name, kind in types.items()}


def _require_columns(found: Mapping[str, str], wanted: Mapping[str, str], source: str, advice: str) -> None:
    # Only the wanted names are shown: in a file that has lost its header, the others are a row's values.
    present = _folded(found)
    if missing := [name for name in wanted if fold(name) not in present]:
        raise ConfigError(f"{source} was not loaded: it lacks the columns {', '.join(missing)}. {advice}")


def _type_for_both(dataset: Dataset, name: str, found: str, stored: str) -> str:
    """The stored type, with as many more decimals as the new values need. A type that a person chose stays."""
    if found == stored or not (stored == "BIGINT" or is_fixed_point(stored)):
        return stored
    if kind_of(found) not in NUMBERS and dataset.typed:
        return stored
    [(scale,)] = dataset.source.fetch(f"SELECT coalesce(max({decimals_in(quote(name))}), 0) FROM {dataset.relation}")
    if scale <= scale_of(stored):
        return stored
    return fixed_point(min(max(scale, scale_of(found)), MAX_DIGITS - WHOLE_DIGITS))


def _holds(wider: str, kind: str) -> bool:
    """True if a change from `kind` to `wider` rounds no value. A value that is too large makes the change fail."""
    exact = (Kind.INTEGER, Kind.DECIMAL)
    return kind_of(kind) in exact and kind_of(wider) in exact and scale_of(wider) >= scale_of(kind)


def _cast(
    dataset: Dataset, found: Mapping[str, str], types: Mapping[str, str], declared: Mapping[str, str], source: str
) -> str:
    """The relation of the rows in these types. Refuses if any value would change."""
    own, given = _folded(found), _folded(declared)
    if differing := {name: kind for name, kind in types.items() if own[fold(name)] != kind}:
        tests = []
        for name, kind in differing.items():
            # Unless it is declared, a Parquet file's column does not turn from text into numbers, or back.
            crosses = (kind_of(own[fold(name)]) is Kind.TEXT) != (kind_of(kind) is Kind.TEXT)
            refused = dataset.typed and crosses and fold(name) not in given
            tests.append(f"{quote(name)} IS NOT NULL" if refused else would_change(quote(name), own[fold(name)], kind))
        counted = ", ".join(f"count(*) FILTER ({test})" for test in tests)
        [counts] = dataset.source.fetch(f"SELECT {counted} FROM {dataset.relation}")
        if unfit := {name: count for name, count in zip(differing, counts, strict=True) if count}:
            told = "; ".join(
                f"{name} has {count:,} that {types[name]} cannot hold exactly" for name, count in unfit.items()
            )
            remedy = "its type under `types` in config/tables.yaml"
            if given.keys().isdisjoint(map(fold, unfit)):
                remedy = "the table with ALTER TABLE"
            raise ConfigError(
                f"{source} was not loaded, since values would change: {told}. Mend the values, or change {remedy}"
            )
    values = (f"{converted(quote(name), own[fold(name)], kind)} AS {quote(name)}" for name, kind in types.items())
    return f"(SELECT {', '.join(values)} FROM {dataset.relation})"
