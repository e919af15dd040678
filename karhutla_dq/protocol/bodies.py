"""Reads the JSON that a client sends to an action. A message names a place, and never repeats a value."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, StrictInt, ValidationError

from karhutla_dq.config_files import Table
from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.strict import Strict, explain

Json = dict[str, Any]
Body = TypeVar("Body", bound=BaseModel)
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class OneTable(Strict):
    table: Table


def read_body(action: str, model: type[Body], body: Json) -> Body:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise Refused(Status.INVALID_ARGUMENT, f"{action}: {explain(error)[:1000]}", Code.BAD_REQUEST) from None
