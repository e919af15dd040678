"""config/identity.yaml: the OIDC issuer whose tokens the warehouse accepts."""

from datetime import timedelta
from ipaddress import ip_address
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from karhutla_dq.config_files import Duration
from karhutla_dq.strict import Strict

# Asymmetric only: with a shared secret, whoever can check a token can also make one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


def is_loopback(host: str) -> bool:
    """True for localhost and loopback addresses. Other names are not resolved, since DNS can change."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def require_https(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))):
        raise ValueError("must be an https:// address, since whoever can alter the issuer's keys can be anyone")
    return url


HttpsUrl = Annotated[str, AfterValidator(require_https)]


class Oidc(Strict):
    """A token's caller is `oidc:SUBJECT`, and its claims choose roles in `policy.yaml`."""

    issuer: HttpsUrl
    """The issuer's `https` address. It must equal the token's `iss`."""
    audience: str = Field(min_length=1)
    """The name that must be in the token's `aud`."""
    jwks_url: HttpsUrl | None = None
    """The `https` address of the issuer's public keys. By default its discovery document tells."""
    ca_file: str | None = None
    """A PEM file, relative to the project, of the authority behind the issuer's certificate. By default the system's
    authorities are trusted."""
    algorithms: tuple[Algorithm, ...] = Field(default=get_args(Algorithm), min_length=1)
    """The signature algorithms to accept."""
    leeway: Duration = timedelta(seconds=30)
    """How far the issuer's clock may differ from the warehouse's."""


class Identity(Strict):
    """Lets people sign in with tokens from your single sign-on service, beside the local ones."""

    # One issuer, because `oidc:SUBJECT` must name one person.
    oidc: Oidc | None = None
    """The one OpenID Connect issuer whose tokens the warehouse accepts."""
