"""Requests to Dagster's GraphQL API, which may stand behind a login."""

import json
import re
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from karhutla_dq.environment import DAGSTER_HEADERS
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.project.identity import is_loopback

FAULT = "__typename ... on Error { message }"
"""Put it in each query, so that Dagster's own errors come back in words."""

_ADVICE = "Start both with `karhutla-dq dev`, or give `console` the address of Dagster's UI with `--dagster-url`."
_VARIABLE = DAGSTER_HEADERS.name
_ASKS_FOR_LOGIN = (301, 302, 303, 307, 308, 401, 403)


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the headers to another address."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class DagsterApi:
    def __init__(self, url: str | None) -> None:
        self._url = url
        self._is_near = is_loopback(urlsplit(url or "").hostname or "")
        self._headers = _login_headers() if url else {}
        if url and self._headers and not (self._is_near or url.startswith("https:")):
            raise ConfigError(f"{_VARIABLE} would go over the network in the clear. Give an https:// address")

    def ask(self, query: str, seconds: int = 20, **variables: Any) -> dict[str, Any]:
        """The answer to a query of one field."""
        return self.ask_several(query, seconds, **variables)[0]

    def ask_several(self, query: str, seconds: int = 20, **variables: Any) -> list[dict[str, Any]]:
        """The answer to each of a query's fields, in order."""
        if not self._url:
            raise DataError(f"Checkpoints run in Dagster, and the console knows of none. {_ADVICE}")
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self._url}/graphql", body, self._headers | {"Content-Type": "application/json"})
        opener = build_opener(ProxyHandler({} if self._is_near else None), _NoRedirects)
        try:
            with opener.open(request, timeout=seconds) as reply:
                answers = list(map(dict, json.load(reply)["data"].values()))
        except (OSError, HTTPException, ValueError, LookupError, AttributeError, TypeError) as error:
            raise DataError(self._trouble(error)) from None
        for answer in (each for each in answers if "message" in each):
            raise DataError(f"Dagster answered: {answer['message'][:500]}")
        return answers

    def _trouble(self, error: Exception) -> str:
        if isinstance(error, HTTPError) and error.code in _ASKS_FOR_LOGIN:
            step = "Check the address, and" if self._headers else "Check the address, or give the console its header in"
            return f"Dagster at {self._url} asks for a login, or has moved ({error.code}). {step} `{_VARIABLE}`."
        cause = getattr(error, "reason", error) if isinstance(error, OSError) else "its answer is not Dagster's"
        return f"Dagster cannot be reached at {self._url} ({cause}). {_ADVICE}"


def _login_headers() -> dict[str, str]:
    """They are secrets, so they come from the environment, and no message repeats them."""
    headers = {}
    for line in filter(None, map(str.strip, DAGSTER_HEADERS.value.splitlines())):
        if not (header := re.fullmatch(r"([A-Za-z0-9_-]+): *([ -~]+)", line)):
            raise ConfigError(f"Write {_VARIABLE} with one header a line, as in `Authorization: Bearer TOKEN`")
        headers[header[1]] = header[2]
    return headers
