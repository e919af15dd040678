"""Results as one web page, which needs no other file, no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from karhutla_dq.cli.output.findings import TargetFindings
from karhutla_dq.cli.output.words import printable


def render(found: TargetFindings) -> str:
    pages = Environment(
        loader=PackageLoader("karhutla_dq.cli.output", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["printable"] = printable
    return pages.get_template("page.html").render(found=found) + "\n"
