"""Reads one YAML file into its model, and the value types that several files share."""

import os
import re
from collections.abc import Hashable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import yaml
from pydantic import BaseModel, BeforeValidator, PlainSerializer, PlainValidator, ValidationError

from karhutla_dq.durations import parse_duration
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.strict import explain

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_VALUES = 2_000_000

_PLAIN_FORMS = {
    "bool": "(?i)true|false",
    "int": r"[-+]?(0|[1-9][\d_]*)",
    "float": "[^:]*",
    "timestamp": "(?!)",
    "value": "(?!)",
}
_ADVICE = {
    "cannot start any token": "Indent with spaces, not tabs, and quote a value that starts with %, @ or `",
    "tab character": "Indent with spaces, not tabs",
    "expected key": "Check how far it is indented",
    "expected ',' or": "Close each bracket, and quote a value that holds a comma, a bracket or ${NAME}",
    "escape character": "Put a value that holds a backslash in single quotes",
}

Model = TypeVar("Model", bound=BaseModel)


class YamlError(ConfigError):
    """A file's YAML cannot be parsed."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def line_of(error: Exception) -> int | None:
    return error.line if isinstance(error, YamlError) else None


def file_and_line(label: str, line: int | None) -> str:
    return f"{label}, line {line}" if line else label


def _parse_table(value: object) -> TableName:
    try:
        return value if isinstance(value, TableName) else TableName.parse(str(value))
    except ConfigError as error:
        raise ValueError(str(error)) from None


Duration = Annotated[timedelta, PlainValidator(parse_duration)]
Table = Annotated[TableName, PlainValidator(_parse_table), PlainSerializer(str)]
# Lets a file give one text where a list is expected.
OneOrMore = BeforeValidator(lambda written: [written] if isinstance(written, str) else written)


def expand_variables(text: str, place: str) -> str:
    """Replaces each `${NAME}` by that environment variable. Call it where the secret is used, not before."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{place} needs the environment variable {match[1]}, which is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses and Python composes, since libyaml's composer would overflow the stack on deep nesting."""

    def __init__(self, stream: bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        yaml.composer.Composer.__init__(self)

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node, {}) > MAX_VALUES:
            raise yaml.MarkedYAMLError(
                problem=f"it holds more than {MAX_VALUES:,} values, once its aliases are written out"
            )
        return super().construct_document(node)


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    """Counts the values with aliases written out, which can be billions or endless. A long text counts as several."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 64
    if node not in counted:
        counted[node], members = MAX_VALUES, node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            members = [member for _, member in node.value]
        counted[node] = 1 + sum(_count_values(member, counted) for member in members)
    return counted[node]


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """YAML lets a repeated key replace the first, which would drop a grant, a mask or an assert in silence."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            problem = "a key must be a name. Quote a value that starts with {{"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
        seen.add(key.value)


class _AsTyped(_Loader):
    """Keeps as text what YAML would reinterpret: NO as false, 010 as 8 and 12:30 as 750."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        plain = _PLAIN_FORMS.get(node.tag.rpartition(":")[2])
        if plain and isinstance(node, yaml.ScalarNode) and not re.fullmatch(plain, node.value):
            return node.value
        return super().construct_object(node, deep)


def parse_yaml(content: bytes, label: str, *, as_typed: bool = False) -> Any:
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{label} is larger than {MAX_FILE_BYTES // 2**20} MiB, the limit for a config file")
    try:
        return yaml.load(content, _AsTyped if as_typed else _Loader)
    except yaml.MarkedYAMLError as error:
        # libyaml puts the end of a file on a line of its own.
        line = min(error.problem_mark.line + 1, len(content.splitlines())) if error.problem_mark else None
        hint = next((f". {advice}" for sign, advice in _ADVICE.items() if sign in str(error.problem)), "")
        raise YamlError(f"{file_and_line(label, line)}: {error.problem}{hint}", line) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # The last two: a misused !!tag.
        raise ConfigError(f"{label} is not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ConfigError(f"{label} is nested too deeply") from None


def refuse_broken_link(path: Path, label: str) -> None:
    """Raises if a missing path is, or lies under, a broken link. A lost policy must not count as no policy."""
    while label:
        if path.is_symlink() and not path.exists():
            raise ConfigError(f"{label} is a link to something that does not exist")
        path, label = path.parent, label.rpartition("/")[0]


def visible_entries(root: Path, label: str) -> list[os.DirEntry[str]]:
    """What one of the project's folders holds, in order. An absent folder holds nothing."""
    try:
        with os.scandir(root / label) as listing:
            return sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    except FileNotFoundError:
        refuse_broken_link(root / label, label)
        return []
    except OSError as error:
        raise ConfigError(f"{label}/ cannot be read: {error.strerror}") from None


def read_config(path: Path, model: type[Model], label: str) -> Model | None:
    """The file as it is now, or None if there is none. Parsing is cached by content, so an edit always shows."""
    try:
        with path.open("rb") as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES) + 1)
    except FileNotFoundError:
        refuse_broken_link(path, label)
        if os.access(f"{str(path).rpartition('.')[0]}.yml", os.F_OK):
            raise ConfigError(f"{label.removesuffix('.yaml')}.yml must be named {path.name}") from None
        return None
    except OSError as error:
        raise ConfigError(f"{label} cannot be read: {error.strerror}") from None
    return cast(Model, _parse_config(content, cast(Hashable, model), label))


@lru_cache(maxsize=512)
def _parse_config(content: bytes, model: type[BaseModel], label: str) -> BaseModel:
    document = parse_yaml(content, label)
    try:
        return model.model_validate({} if document is None else document)
    except ValidationError as error:
        raise ConfigError(f"{label}: {explain(error)}") from None
