"""config/classification.yaml: the tags on columns, and each tag's mask."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.strict import Strict


class Tag(Strict):
    """Filters, joins and totals see only the masked value."""

    mask: Literal["partial", "hash_hmac", "redact", "null"]
    """`partial` shows the last characters, `hash_hmac` a keyed hash that can still be joined on, `redact` shows `****`,
    and `null` shows NULL."""
    keep_last: Annotated[int, Field(ge=0, le=64, strict=True)] = 4
    """How many characters `partial` shows. It shows none of a value that is no longer than that."""
    description: str | None = None
    """A note on what the tag covers."""

    @field_validator("mask", mode="before")
    @classmethod
    def _null_needs_no_quotes(cls, mask: Any) -> Any:
        return "null" if mask is None else mask

    @model_validator(mode="after")
    def _keep_last_is_for_partial(self) -> Self:
        if "keep_last" in self.model_fields_set and self.mask != "partial":
            raise ValueError(f"keep_last goes with the mask partial, not with {self.mask}")
        return self


class Classification(Strict):
    """Which columns are sensitive. A role sees them masked unless it has their tag under `unmask`."""

    tags: dict[str, Tag] = Field(default_factory=dict)
    """The kinds of sensitive data, each under a name such as `pii.nik`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The tag of each sensitive column, as in `warehouse.main.customers.nik: pii.nik`."""

    @cached_property
    def by_table(self) -> dict[TableName, dict[str, str]]:
        """Each table's tags, by folded column."""
        tables: dict[TableName, dict[str, str]] = {}
        for name, tag in self.columns.items():
            try:
                *table, column = split_name(name)
            except ConfigError:
                table = []
            if len(table) != 3:
                raise ValueError(f"columns: {name!r} is not a full column name: write catalog.schema.table.column")
            if tag not in self.tags:
                raise ValueError(f"columns > {name}: there is no tag {tag!r}.{did_you_mean(tag, self.tags)}")
            if tables.setdefault(TableName(*table), {}).setdefault(fold(column), tag) != tag:
                raise ValueError(f"columns: {name} has two tags; keep one")
        return tables

    @cached_property
    def by_column(self) -> dict[tuple[str, ...], str]:
        """Each column's tag, by its folded catalog, schema, table and name."""
        return {(*table.key, column): tag for table, tags in self.by_table.items() for column, tag in tags.items()}

    @model_validator(mode="after")
    def _columns_are_sound(self) -> Self:
        _ = self.by_table
        return self
