"""Typed models for what users write. An unknown key is an error that gives the place and the nearest spelling."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from karhutla_dq.names import did_you_mean, nearest

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a file."""


class UnknownKey(ValueError):
    def __init__(self, key: object, known: Collection[str]) -> None:
        hint = did_you_mean(str(key), known) or f" It takes: {', '.join(known) or 'nothing'}."
        super().__init__(f"unknown key {key!r}.{hint}")
        self.key = key
        self.meant = nearest(str(key), known)
        """The known key that it is probably a misspelling of."""


class Strict(BaseModel):
    # Deferred, so that a run pays only for the models that it uses.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise UnknownKey(key, known)
        return data


class InvalidValue(NamedTuple):
    place: Place
    cause: str
    error: Exception | None = None
    """What a validator raised, if one did."""

    def __str__(self) -> str:
        return f"{' > '.join(map(str, self.place))}: {self.cause}" if self.place else self.cause


def plain_cause(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, without the names of Python's types."""
    facts = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "is required"
        case "too_short":
            return f"give at least {facts['min_length']:,}"
        case "too_long":
            return f"give at most {facts['max_length']:,}"
        case "tuple_type" | "list_type" | "frozen_set_type":
            return "must be a list"
        case "model_type" | "model_attributes_type":
            return "must be keys with values"
        case "zoneinfo_str":
            return "is no time zone. Write one as in Asia/Jakarta"
    return str(error["msg"]).removeprefix("Value error, ")


def invalid_values(error: ValidationError) -> list[InvalidValue]:
    """Each value that a model refused. The input itself is left out, since it may be a secret."""
    return [
        InvalidValue(
            tuple(step for step in each["loc"] if step != "[key]"),
            plain_cause(each),
            each.get("ctx", {}).get("error"),
        )
        for each in error.errors(include_url=False, include_input=False)
    ]


def explain(error: ValueError, most: int = 3) -> str:
    """A message with the place and the cause of the first few invalid values."""
    return "; ".join(map(str, invalid_values(error)[:most])) if isinstance(error, ValidationError) else str(error)
