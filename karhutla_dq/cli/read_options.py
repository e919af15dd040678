"""The read options, as the flags of any command that takes a data file."""

from typing import TYPE_CHECKING, Any

import click

from karhutla_dq.cli.options import Command

if TYPE_CHECKING:
    from karhutla_dq.project.read_options import ReadOptions

_FILE_TYPES = ("csv", "tsv", "parquet", "json", "jsonl", "xlsx", "duckdb")
FLAGS: dict[str, dict[str, Any]] = {
    "file_type": {
        "type": click.Choice(_FILE_TYPES),
        "metavar": "TYPE",
        "help": f"The format: {', '.join(_FILE_TYPES)}.",
    },
    "encoding": {"metavar": "NAME", "help": "The text's encoding, such as cp1252. By default, utf-8."},
    "delimiter": {"metavar": "CHAR", "help": "The character between fields, or the word tab."},
    "skip_rows": {"type": click.IntRange(min=0), "metavar": "N", "help": "The number of rows above the header."},
    "header_rows": {
        "type": click.IntRange(min=1),
        "metavar": "N",
        "help": "Rows in the header. The first has the names.",
    },
    "skip_footer": {"type": click.IntRange(min=0), "metavar": "N", "help": "The number of rows below the data."},
    "skip_totals": {"default": None, "help": "Leave out rows of totals and subtotals, or keep them as data."},
    "pad_rows": {"is_flag": True, "default": None, "help": "Let rows leave out their last fields."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark. The other mark then groups thousands."},
    "units": {"multiple": True, "metavar": "TEXT", "help": "A sign to take off numbers, such as %. Repeatable."},
    "negative": {"type": click.Choice(["CR", "DR"]), "help": "Which of 12.50 CR and 12.50 DR is below zero."},
    "date_order": {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "How to read a date such as 01/02/2024."},
    "first_year": {"type": int, "metavar": "YEAR", "help": "The earliest year that two digits stand for."},
    "null_values": {
        "multiple": True,
        "metavar": "TEXT",
        "help": "Text that means missing, or '' for none. Repeatable.",
    },
    "text_columns": {"multiple": True, "metavar": "COLUMN", "help": "A column to keep as written. Repeatable."},
    "sheet": {"metavar": "NAME", "help": "The sheet of an xlsx workbook."},
}


def _remember(context: click.Context, flag: click.Parameter, value: Any) -> None:
    if value not in (None, ()):
        context.meta.setdefault("karhutla.read", {})[flag.name] = value


def read_options(command: Command) -> Command:
    for name, settings in reversed(FLAGS.items()):
        flag = "--" + name.replace("_", "-") + ("/--keep-totals" if name == "skip_totals" else "")
        command = click.option(flag, callback=_remember, expose_value=False, **settings)(command)
    return command


def given_read_options() -> dict[str, Any]:
    """Those on the command line, by their names in ReadOptions."""
    return dict(click.get_current_context().meta.get("karhutla.read", {}))


def parsed_read_options() -> "ReadOptions":
    from karhutla_dq.engine.local import parse_options
    from karhutla_dq.project.read_options import ReadOptions

    return parse_options(ReadOptions, given_read_options(), "The read options")
