"""What the generated pages of the manual share."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table. A cell may have line breaks and `|`."""
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "".join([f"| {lines[0]} |\n", "|---" * len(header) + "|\n", *(f"| {line} |\n" for line in lines[1:])])
