"""GX's result formats: how much a result tells beyond its verdict."""

from typing import Any, Literal

from pydantic import Field, model_validator

from karhutla_dq.strict import Strict


class ResultFormat(Strict):
    result_format: Literal["BOOLEAN_ONLY", "BASIC", "SUMMARY", "COMPLETE"] = "SUMMARY"
    partial_unexpected_count: int = Field(default=20, ge=0)
    exclude_unexpected_values: bool = False
    include_unexpected_rows: bool = False
    unexpected_index_column_names: tuple[str, ...] | None = None
    return_unexpected_index_query: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, written: Any) -> Any:
        return {"result_format": written.upper()} if isinstance(written, str) else written

    @property
    def examples(self) -> int | None:
        """How many offending values to fetch. None is all of them."""
        if self.result_format == "BOOLEAN_ONLY":
            return 0
        return None if self.result_format == "COMPLETE" else self.partial_unexpected_count

    @property
    def shows_rows(self) -> bool:
        """Whether an example holds more than the rule's own columns."""
        return bool(self.include_unexpected_rows or self.unexpected_index_column_names)


# Constructed, not validated, so that importing this module builds no schema.
SUMMARY = ResultFormat.model_construct()
COUNTS_ONLY = ResultFormat.model_construct(
    result_format="BASIC", partial_unexpected_count=0, exclude_unexpected_values=True
)
