"""Typed models for what users write. An unknown key is an error that gives the place and the nearest spelling."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from karhutla_dq.names import did_you_mean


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
                    hint = did_you_mean(str(key), known) or f" It takes: {', '.join(known) or 'nothing'}."
                    raise ValueError(f"unknown key {key!r}.{hint}")
        return data


def explain(error: ValueError, most: int = 3) -> str:
    """Place and cause of the first few problems, without the offending input, which may be a secret."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:most]:
        place = " > ".join(str(step) for step in problem["loc"] if step != "[key]")
        cause = "is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(problems)
