"""The names that suites give to types, and which columns and which texts answer to them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from karhutla_dq.rules.table import MOMENTS, Column, parse_moment
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Name

# The usual names from SQL, pandas, Python and Spark: for every type of a kind, then for one width.
_KIND_NAMES = {
    Kind.INTEGER: "int number",
    Kind.FLOAT: "float floattype number",
    Kind.DECIMAL: "decimal decimal128 numeric number decimaltype",
    Kind.BOOLEAN: "bool boolean booleantype bit",
    Kind.TEXT: "str string stringtype text varchar nvarchar char character charactervarying unicode object o"
    " largestring utf8",
    Kind.DATE: "date datetype date32",
    Kind.TIMESTAMP: "timestamp datetime datetime2 datetime64 timestamptype timestampntztype timestampwithouttimezone",
    Kind.INSTANT: "timestamp timestamptz timestampwithtimezone datetime datetime64 timestamptype datetimetzdtype"
    " datetimetzdtypetype datetimetz",
    Kind.TIME: "time",
    Kind.OTHER: "",
}
_TYPE_NAMES = {
    "TINYINT": "int8 bytetype byteint",
    "SMALLINT": "int16 int2 shorttype",
    "INTEGER": "int32 int4 integertype",
    "BIGINT": "int64 long longtype biginteger",
    "UTINYINT": "uint8",
    "USMALLINT": "uint16",
    "UINTEGER": "uint32",
    "UBIGINT": "uint64",
    "FLOAT": "float32 float4 real",
    "DOUBLE": "float64 float8 doubleprecision doubletype",
    "ENUM": "category categorical categoricaldtype categoricaldtypetype",
    "BLOB": "bytes bytea binary varbinary binarytype",
    "INTERVAL": "timedelta timedelta64",
    "LIST": "list array arraytype",
    "STRUCT": "dict structtype",
    "MAP": "dict maptype",
}
_WIDTHS = {Kind.INTEGER: ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), Kind.FLOAT: ("FLOAT", "DOUBLE")}
# As pandas writes its nullable and Arrow types: pd.Int64Dtype(), int64[pyarrow].
_PANDAS = re.compile(r"^(pd|pandas|np|numpy)\.|(?<=\w)Dtype(\(\))?$|\[pyarrow\]$")
_SIZE = re.compile(r"[(\[]([\w, /:=+'-]+)[)\]]$")
_PRECISION = re.compile(r"[mun]?s|[dhm]|day|\d+", re.IGNORECASE)
_UTC_NAMES = {"utc", "etc/utc", "z", "gmt", "+00:00", "utc+00:00"}
_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# One type of each kind that text can spell.
_TYPES_OF_TEXT = ("BIGINT", "DOUBLE", "DECIMAL(38,9)", "BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIME")


def _plain(name: str) -> str:
    return re.sub(r"[ _]", "", name).lower()


def goes_by(column: Column, name: str) -> bool:
    """Whether the column's type has this name. Which time zone the name gives is not compared."""
    name = _PANDAS.sub("", name)
    if zone_in(name) and column.kind is not Kind.INSTANT:
        return False
    base = "LIST" if column.type.endswith("]") else column.type.partition("(")[0]
    # A file of text gives its numbers no width.
    types = _WIDTHS.get(column.kind, (base,)) if column.inferred else (base,)
    names = [column.type, *types, *_KIND_NAMES[column.kind].split()]
    names += [other for each in types for other in _TYPE_NAMES.get(each, "").split()]
    unsized = name if column.kind is Kind.DECIMAL else _SIZE.sub("", name)
    if column.inferred and column.kind in (
        *MOMENTS,
        Kind.TIME,
    ):  # to pandas, the dates and times in a file of text are text
        names += _KIND_NAMES[Kind.TEXT].split()
    return _plain(re.sub(r"(?i)^(numeric|decimal128)\(", "decimal(", unsized)) in map(_plain, names)


def zone_in(name: str) -> str | None:
    """The time zone in a name such as `datetime64[ns, UTC]` or `timestamp[us, tz=Asia/Jakarta]`."""
    if "time" not in name.lower() or not (size := _SIZE.search(_PANDAS.sub("", name))):
        return None
    parts = (part.rpartition("=")[2].strip(" '") for part in size[1].split(","))
    return next((part for part in parts if part != "None" and not _PRECISION.fullmatch(part)), None)


def same_zone(one: str, other: str) -> bool:
    names = {zone.lower() for zone in (one, other)}
    return names <= _UTC_NAMES or len({name.removeprefix("utc") for name in names}) == 1


@lru_cache(maxsize=256)
def spellable(names: tuple[str, ...] | None) -> tuple[tuple[Kind, str | None], ...]:
    """The kinds among these types that text can spell, each with the zone that its name gives."""
    models = [Column.of("", each, Name(""), inferred=True) for each in _TYPES_OF_TEXT]
    return tuple((model.kind, zone_in(name)) for name in names or () for model in models if goes_by(model, name))


def spells(text: str, kind: Kind, zone: str | None) -> bool:
    """Whether the text is a value of this kind. With a `zone`, it must have the offset that the zone had then."""
    text = text.strip()
    if kind in (Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL):
        return bool((_INTEGER if kind is Kind.INTEGER else _NUMBER).fullmatch(text))
    if kind is Kind.BOOLEAN:
        return text.lower() in ("true", "false")
    with suppress(ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
        if kind is Kind.TIME:
            return text[2:3] == ":" and time.fromisoformat(text).tzinfo is None
        moment = parse_moment(text) if text[4:8:3] == "--" else None
        if not isinstance(moment, datetime):
            return isinstance(moment, date) and kind is not Kind.INSTANT
        if kind is Kind.INSTANT and moment.tzinfo:
            return not zone or moment.astimezone(_zone(zone)).utcoffset() == moment.utcoffset()
        return kind is Kind.TIMESTAMP and not moment.tzinfo
    return False


def _zone(name: str) -> tzinfo | None:
    if offset := re.fullmatch(r"(?:UTC)?([+-]\d\d:\d\d)", name):
        return datetime.strptime(offset[1], "%z").tzinfo
    return UTC if name.lower() in _UTC_NAMES else ZoneInfo(name)
