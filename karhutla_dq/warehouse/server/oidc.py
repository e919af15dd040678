"""Checks an OIDC bearer token against its issuer's published keys."""

import json
import ssl
import urllib.request
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path

import jwt

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.identity import Oidc, require_https
from karhutla_dq.warehouse.core.access.caller import Caller

_KEYS_SECONDS = 300  # a key that the issuer has withdrawn is accepted for at most this long
_REFETCH_SECONDS = 1  # made-up key ids cannot make us fetch more often
_FETCH_TIMEOUT_SECONDS = 5

_REASONS = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is meant for another audience",
    jwt.InvalidIssuerError: "comes from another issuer",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.InvalidAlgorithmError: "is not signed with an accepted algorithm",
    jwt.MissingRequiredClaimError: "lacks one of the claims iss, aud, sub and exp",
}


def verify(token: str, oidc: Oidc, root: Path) -> Caller:
    try:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in oidc.algorithms:
            raise jwt.InvalidAlgorithmError
        published = _key(header.get("kid", ""), oidc, root)
        claims = jwt.decode(
            token,
            jwt.Key.load(published.key, header["alg"]),  # refuses a key of another family
            algorithms=oidc.algorithms,
            audience=oidc.audience,
            issuer=oidc.issuer,
            leeway=oidc.leeway,
            options={"require": ["iss", "aud", "sub", "exp"]},
        )
        if not claims["sub"]:
            raise jwt.MissingRequiredClaimError("sub")
    except (jwt.PyJWTError, TypeError, ValueError, RecursionError) as error:
        reason = next((text for kind, text in _REASONS.items() if isinstance(error, kind)), "is not a valid OIDC token")
        raise Refused(Status.UNAUTHENTICATED, f"The token {reason}") from None
    return Caller(f"oidc:{claims['sub']}", claims)


def _key(key_id: str, oidc: Oidc, root: Path) -> jwt.PyJWK:
    try:
        keys = _published_keys(oidc, root)
        keys.get_signing_keys()
    except (jwt.PyJWTError, OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        reason = f"The warehouse cannot get the signing keys of its OIDC issuer: {error}"
        raise Refused(Status.UNAVAILABLE, reason) from None
    try:
        return keys.get_signing_key(key_id)
    except (jwt.PyJWTError, OSError):
        raise Refused(
            Status.UNAUTHENTICATED, "The token is signed with a key that its issuer does not publish"
        ) from None


@lru_cache(maxsize=4)
def _published_keys(oidc: Oidc, root: Path) -> jwt.PyJWKClient:
    tls = ssl.create_default_context(cafile=root / oidc.ca_file if oidc.ca_file else None)
    return jwt.PyJWKClient(
        oidc.jwks_url or _discover(oidc.issuer, tls),
        lifespan=_KEYS_SECONDS,
        cooldown_duration=_REFETCH_SECONDS,
        timeout=_FETCH_TIMEOUT_SECONDS,
        ssl_context=tls,
    )


def _discover(issuer: str, tls: ssl.SSLContext) -> str:
    url = issuer.rstrip("/") + "/.well-known/openid-configuration"
    with urllib.request.urlopen(url, timeout=_FETCH_TIMEOUT_SECONDS, context=tls) as response:
        require_https(response.url)  # after any redirect
        document = json.loads(response.read(2**20))
    if document["issuer"] != issuer:
        raise ValueError("its discovery document names another issuer")
    return require_https(document["jwks_uri"])
