"""Reads a config file and lists all of its problems, each with its line. A run stops at the first."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import yaml
from pydantic import ValidationError

from karhutla_dq.config_files import Model, file_and_line, line_of, parse_yaml, read_config
from karhutla_dq.errors import ConfigError
from karhutla_dq.strict import InvalidValue, Place, UnknownKey, invalid_values

_MOST_ROUNDS = 50


@dataclass(frozen=True)
class LintProblem:
    file: str
    message: str
    line: int | None = None

    @classmethod
    def from_message(cls, file: str, message: str, line: int | None = None) -> "LintProblem":
        """Takes the file and line off the start of an error's message, so that they are not printed twice."""
        rest = message.removeprefix(file_and_line(file, line))
        return cls(file, rest.lstrip(":, ") if rest[:1] in ":, " else message, line)

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ConfigFile(Generic[Model]):
    """`value` is as much of the file as makes sense, or None. `problems` grows as the file is checked further."""

    def __init__(self, root: Path, name: str, model: type[Model]) -> None:
        self.label = f"config/{name}.yaml"
        self.problems: list[LintProblem] = []
        self.value: Model | None = None
        self._path = root / self.label
        try:
            self.value = read_config(self._path, model, self.label)
        except ConfigError as error:
            with suppress(ConfigError, OSError):
                self.value = self._read_valid_part(parse_yaml(self._path.read_bytes(), self.label), model)
            self.problems = self.problems or [LintProblem.from_message(self.label, str(error), line_of(error))]
        self.is_valid = not self.problems

    def flag(self, place: Place, cause: str, *key: str) -> None:
        """Records a problem at `place`. Given a `key` of the mapping there, it points to that key's line."""
        message = str(InvalidValue(place, cause))
        if (problem := LintProblem(self.label, message, self._line((*place, *key)))) not in self.problems:
            self.problems.append(problem)

    def _read_valid_part(self, document: Any, model: type[Model]) -> Model | None:
        """Validates again and again, mending misspelt keys and dropping faulty entries, to reveal what they hide."""
        for _ in range(_MOST_ROUNDS):
            try:
                return model.model_validate(document)
            except ValidationError as error:
                found = invalid_values(error)
            mended, faulty = False, []
            for place, cause, raised in found:
                holder = _at(document, place)
                if isinstance(raised, UnknownKey) and isinstance(holder, dict) and raised.key in holder:
                    self.flag(place, cause, str(raised.key))
                    value = holder.pop(raised.key)
                    if raised.meant:
                        holder.setdefault(raised.meant, value)
                    mended = True
                else:
                    self.flag(place, cause)
                    faulty.append(place)
            if not mended and not _drop_entries(document, faulty):
                break
        return None

    @cached_property
    def _tree(self) -> yaml.Node | None:
        try:
            tree: yaml.Node | None = yaml.compose(self._path.read_bytes(), yaml.SafeLoader)
        except (OSError, yaml.YAMLError):
            return None
        return tree

    def _line(self, place: Place) -> int | None:
        node, line = self._tree, None
        for step in place:
            steps: dict[str, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                steps = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                steps = {str(index): (item, item) for index, item in enumerate(node.value)}
            if str(step) not in steps:
                break
            start, node = steps[str(step)]
            line = start.start_mark.line + 1
        return line


def _at(document: Any, place: Place) -> Any:
    try:
        for step in place:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def _drop_entries(document: Any, places: list[Place]) -> bool:
    """Removes the tables and reports at these places, so that the others can be checked. True if it removed any."""
    dropped = False
    for place in places:
        if len(place) > 1 and place[0] in ("tables", "reports") and place[1] in (entries := document[place[0]]):
            del entries[place[1]]
            dropped = True
    return dropped
