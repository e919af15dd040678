"""SQL that converts a column to another type, and that finds the values which the conversion would change."""

from karhutla_dq.sql.kinds import Kind, kind_of, scale_of

NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL})
_MOMENTS = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT})
# A zero before a whole number marks a code. Before one with a point it is padding.
_NUMBER = r"[-+]?(?:0|[1-9]\d*|\d+\.\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_NOT_FINITE = "(?i:nan|-?inf(?:inity)?)"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?"
_DAY = r"\d{4}-\d\d-\d\d"
# DuckDB's casts take more than these: they drop a time or an offset that the type cannot hold.
_SPELLINGS = {
    "DATE": rf"{_DAY}(?:[ T]00:00(?::00(?:\.0+)?)?)?",
    "TIME": _CLOCK,
    "TIMESTAMP": rf"{_DAY}(?:[ T]{_CLOCK})?",
    "TIMESTAMP WITH TIME ZONE": rf"{_DAY}(?:[ T]{_CLOCK}(?:Z| UTC|[-+]\d\d(?::?\d\d)?)?)?",
    "BOOLEAN": "(?i:true|false|t|f|yes|no|y|n|0|1)",
    "UUID": "(?i:[-0-9a-f]+)",
}


def converted(column: str, found: str, wanted: str) -> str:
    """The column in the wanted type. Use it only where `would_change` is false."""
    if found == wanted:
        return column
    if _is_parsed(found, wanted):
        return f"TRY_CAST({_text(column)} AS {wanted})"
    return f"TRY_CAST({column} AS {wanted})"


def would_change(column: str, found: str, wanted: str) -> str:
    """True where a value has no exact equal in the wanted type."""
    new, kinds = converted(column, found, wanted), {kind_of(found), kind_of(wanted)}
    if _is_parsed(found, wanted):
        return f"{_text(column)} IS NOT NULL AND ({new} IS NOT NULL AND {_is_exact(_text(column), wanted)}) IS NOT TRUE"
    if len(kinds) == 1 or Kind.TEXT in kinds or kinds <= _MOMENTS or kinds == {Kind.INTEGER, Kind.BOOLEAN}:
        return f"TRY_CAST({new} AS {found}) IS DISTINCT FROM {column}"
    return f"{column} IS NOT NULL"


def decimals_in(column: str) -> str:
    """The number of decimals that a number needs, whether it is stored as a number or as text."""
    written = f"strlen(rtrim(regexp_extract({_text(column)}, '\\.(\\d*)', 1), '0'))"
    return f"({written} - coalesce(TRY_CAST(regexp_extract({_text(column)}, '[eE](.*)', 1) AS INTEGER), 0))"


def _is_parsed(found: str, wanted: str) -> bool:
    """True if the values are read from their text. Numbers are, since a direct cast rounds or adds binary noise."""
    if kind_of(wanted) in NUMBERS:
        return kind_of(found) in (*NUMBERS, Kind.TEXT) and (found, wanted) != ("FLOAT", "DOUBLE")
    return kind_of(found) is Kind.TEXT and wanted in _SPELLINGS


def _text(column: str) -> str:
    return f"nullif(trim(CAST({column} AS VARCHAR)), '')"


def _is_exact(text: str, wanted: str) -> str:
    """True if the text is a value of the wanted type, with nothing that a cast would drop."""
    if kind_of(wanted) not in NUMBERS:
        return f"regexp_full_match({text}, '{_SPELLINGS[wanted]}')"
    if kind_of(wanted) is not Kind.FLOAT:
        return f"regexp_full_match({text}, '{_NUMBER}') AND {decimals_in(text)} <= {scale_of(wanted)}"
    # A float holds a number if it prints as that number, in the fewest digits or in all 17.
    number = f"TRY_CAST({text} AS {wanted})"
    printed = ", ".join(map(_digits, [f"CAST({number} AS VARCHAR)", f"printf('%.16e', {number})"]))
    return f"regexp_full_match({text}, '{_NUMBER}|{_NOT_FINITE}') AND {_digits(text)} IN ({printed})"


def _digits(text: str) -> str:
    """A number's significant digits."""
    return f"trim(regexp_replace({text}, '[eE].*|[^0-9]', '', 'g'), '0')"
