"""What an action is: a typed request that names its typed reply. Each is declared in a file beside this one."""

import json
from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.strict import explain

Json = dict[str, Any]
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class Reply(BaseModel):
    """A reply, or a part of one. Unknown fields are ignored, so that a newer server can add some."""

    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)


class Done(Reply):
    """The reply of an action that has nothing to tell."""


AnyReply = TypeVar("AnyReply", bound=Reply)
AnyModel = TypeVar("AnyModel", bound=BaseModel)


class Action(Generic[AnyReply]):
    """Makes a request's model an action, as in `class WhoAmI(Strict, Action[Identity])`.

    The class's docstring is its line in the manual.
    """

    action: ClassVar[str]
    """Its name on the wire."""
    role: ClassVar[str | None] = None
    """The server requires this role before it reads the request."""
    needs: ClassVar[str] = ""
    """What else the caller must have, in words, for the manual."""

    @classmethod
    def reply_type(cls) -> type[AnyReply]:
        (reply,) = (argument for base in vars(cls)["__orig_bases__"] for argument in get_args(base))
        return reply  # type: ignore[no-any-return]


def encode(message: Any, **options: Any) -> bytes:
    """A request or a reply as JSON. `options` are those of pydantic's `model_dump`."""
    return json.dumps(message.model_dump(**options), default=datetime.isoformat).encode()


def read_request(action: str, model: type[AnyModel], body: Json) -> AnyModel:
    """Refuses a body that does not fit its model. The message names the place, and never repeats a value."""
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise Refused(Status.INVALID_ARGUMENT, f"{action}: {explain(error)[:1000]}", Code.BAD_REQUEST) from None
