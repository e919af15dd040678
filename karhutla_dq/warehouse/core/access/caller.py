"""Who is asking."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Caller:
    identity: str
    """`local:NAME` or `oidc:SUBJECT`."""
    claims: Mapping[str, Any] = field(default_factory=dict)
    """The verified claims of an OIDC token. A local token has none."""
