"""In a file with no types of its own, some rules need a column as it is written and others need it parsed."""

from dataclasses import dataclass, field

from karhutla_dq.names import fold
from karhutla_dq.rules.column_names import other_holders
from karhutla_dq.rules.conditions import condition_columns
from karhutla_dq.rules.rule import Rule


@dataclass
class FileReading:
    """Rules that agree on how each column is read. The names are folded."""

    rules: list[Rule] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    parsed: set[str] = field(default_factory=set)


def readings_for(rules: tuple[Rule, ...]) -> list[FileReading]:
    """Groups the rules by how they need each column read. Usually one reading serves them all."""
    as_text = {rule: _written(rule) for rule in rules}
    anywhere = {name for names in as_text.values() for name in names}
    readings = [FileReading()]
    for rule, written in as_text.items():
        parsed = _parsed(rule, anywhere) - written
        fitting = (each for each in readings if not (written & each.parsed or parsed & each.written))
        if (reading := next(fitting, None)) is None:
            readings.append(reading := FileReading())
        reading.rules.append(rule)
        reading.written |= written
        reading.parsed |= parsed
    for reading in readings:
        reading.written = anywhere - reading.parsed
    return readings


def _written(rule: Rule) -> set[str]:
    subjects = rule.check.subjects if rule.check.read_as == "text" else ()
    return _holders(*subjects, *condition_columns(rule.check.row_condition, as_text=True))


def _parsed(rule: Rule, among: set[str]) -> set[str]:
    if rule.columns is None:  # custom SQL or code: any column that it mentions
        arguments = fold(str([*rule.config["kwargs"].values()]))
        return {name for name in among if name in arguments}
    subjects = rule.check.subjects if rule.check.read_as == "value" else ()
    return _holders(*subjects, *rule.check.filter_columns)


def _holders(*names: str) -> set[str]:
    return {holder for name in names for holder in (fold(name), *other_holders(name))}
