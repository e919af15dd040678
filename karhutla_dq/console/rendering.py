"""Pages from templates. Everything is escaped, and only our own style and script may run."""

import base64
import hashlib
import re
import shlex
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from karhutla_dq.client import chain_tree
from karhutla_dq.console import charts, figures
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import counted

_FOLDER = Path(__file__).parent / "templates"
# Both are part of each page, so that even the sign-in page fetches nothing.
_STYLE, _SCRIPT = ((_FOLDER / f"console.{ending}").read_text("utf-8") for ending in ("css", "js"))
_IN_UTC = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _day(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


@pass_context
def _moment(context: Context, when: datetime | str | float) -> str:
    if not isinstance(when, datetime):
        when = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    when = when.astimezone(context["zone"])
    return f"{'today' if when.date() == datetime.now(when.tzinfo).date() else _day(when)}, {when:%H:%M}"


@pass_context
def _prose(context: Context, message: str) -> Markup:
    """Shows a message's times in the project's zone, and the parts of it that stand in backticks as code."""

    def local(written: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            when = datetime.fromisoformat(f"{written[1]}Z").astimezone(context["zone"])
            return f"{when:%H:%M} on {_day(when)}"
        return written[0]

    parts = enumerate(_IN_UTC.sub(local, message).split("`"))
    return Markup().join(Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts)


def _brief(number: float) -> str:
    return next(
        (f"{number / size:g}{unit}" for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if number >= size),
        f"{number:g}",
    )


_templates = Environment(
    loader=FileSystemLoader(_FOLDER), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(
    style=Markup(_STYLE), script=Markup(_SCRIPT), charts=charts, chain=chain_tree, figures=figures
)
_templates.filters.update(
    day=_day,
    moment=_moment,
    prose=_prose,
    brief=_brief,
    number="{:,}".format,
    percent=lambda share: f"{share * 100:.3g}%",
    counted=counted,
    segment=lambda name: quote(str(name), safe=""),
    shell=lambda name: shlex.quote(str(name)),
    short=lambda table: str(table).removeprefix("warehouse.main."),
)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    visit = getattr(request.state, "visit", None)
    zone: tzinfo = UTC
    name = ""
    if visit:
        try:
            zone, name = visit.project.settings.timezone, visit.project.settings.tenant or visit.project.root.name
        except ConfigError:  # The page is then the one that says so.
            name = visit.project.root.name
    values |= {"visit": visit, "zone": zone, "project_name": name, "path": request.url.path}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)
