"""Reads a config file past its mistakes, where a run stops at the first."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import yaml
from pydantic import ValidationError

from karhutla_dq.config_files import Model, parse_yaml, read_config
from karhutla_dq.errors import ConfigError

Place = tuple[str | int, ...]

_MOST_ROUNDS = 50
_UNKNOWN_KEY = re.compile(r"unknown key '(.*?)'\.(?: Did you mean '(\w+)'\?| It takes)")


@dataclass(frozen=True)
class Problem:
    file: str
    message: str
    line: int | None = None

    @classmethod
    def from_error(cls, file: str, text: str) -> "Problem":
        """For a message that begins with the file's name."""
        rest = text.removeprefix(file)
        if numbered := re.match(r", line (\d+): ", rest):
            return cls(file, rest[numbered.end() :], int(numbered[1]))
        return cls(file, rest.lstrip(":, ") if rest[:1] in ":, " else text)

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ConfigFile(Generic[Model]):
    """`value` is as much of the file as makes sense, or None. `problems` grows as the file is checked further."""

    def __init__(self, root: Path, name: str, model: type[Model]) -> None:
        self.label = f"config/{name}.yaml"
        self.problems: list[Problem] = []
        self.value: Model | None = None
        self._path = root / self.label
        try:
            self.value = read_config(self._path, model, self.label)
        except ConfigError as error:
            with suppress(ConfigError, OSError):
                self.value = self._salvage(parse_yaml(self._path.read_bytes(), self.label), model)
            self.problems = self.problems or [Problem.from_error(self.label, str(error))]
        self.sound = not self.problems

    def flag(self, place: Place, cause: str, *key: str) -> None:
        """With a `key` of the mapping at `place`, the line is that key's."""
        message = f"{' > '.join(map(str, place))}: {cause}" if place else cause
        if (problem := Problem(self.label, message, self._line((*place, *key)))) not in self.problems:
            self.problems.append(problem)

    def _salvage(self, document: Any, model: type[Model]) -> Model | None:
        """A misspelt key hides the other mistakes of its mapping, so it is mended and the file is read again."""
        for _ in range(_MOST_ROUNDS):
            try:
                return model.model_validate(document)
            except ValidationError as error:
                found = error.errors(include_url=False, include_input=False)
            mended, faulty = False, []
            for each in found:
                place = tuple(step for step in each["loc"] if step != "[key]")
                cause = "is required" if each["type"] == "missing" else each["msg"].removeprefix("Value error, ")
                unknown, holder = _UNKNOWN_KEY.match(cause), _at(document, place)
                if unknown and isinstance(holder, dict) and unknown[1] in holder:
                    self.flag(place, cause, unknown[1])
                    value = holder.pop(unknown[1])
                    if unknown[2]:
                        holder.setdefault(unknown[2], value)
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
    """Tables and reports stand alone, so the sound ones can be checked further without the others."""
    dropped = False
    for place in places:
        if len(place) > 1 and place[0] in ("tables", "reports") and place[1] in (entries := document[place[0]]):
            del entries[place[1]]
            dropped = True
    return dropped
