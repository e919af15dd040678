"""Reads one YAML file into its model, and the value types that several files share."""

import os
import re
from collections.abc import Hashable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import yaml
from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationError

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.strict import explain

MAX_FILE_BYTES = 4 * 1024 * 1024

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d) ?"
_PLAIN_FORMS = {
    "bool": "(?i)true|false",
    "int": r"[-+]?(0|[1-9][\d_]*)",
    "float": "[^:]*",
    "timestamp": "(?!)",
    "value": "(?!)",
}

Model = TypeVar("Model", bound=BaseModel)


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip()
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is not a duration: write a number and its unit, as in 90s, 30m, 26h or 7d")
    return timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION_PART, text)))


def _parse_table(value: object) -> TableName:
    try:
        return value if isinstance(value, TableName) else TableName.parse(str(value))
    except ConfigError as error:
        raise ValueError(str(error)) from None


Duration = Annotated[timedelta, PlainValidator(parse_duration)]
Table = Annotated[TableName, PlainValidator(_parse_table), PlainSerializer(str)]


def expand_variables(text: str, place: str) -> str:
    """Replaces each `${NAME}` by that environment variable. Call it where the secret is used, not before."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{place} needs the environment variable {match[1]}, which is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


class _NoRepeats(yaml.constructor.SafeConstructor):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """YAML lets a repeated key replace the first, which would drop a grant, a mask or an assert in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Loader(_NoRepeats, yaml.SafeLoader):
    pass


class _AsTyped(_NoRepeats, yaml.composer.Composer, yaml.CSafeLoader):
    """For long files that hold a table's values, where YAML would read NO as false, 010 as 8 and 12:30 as 750.

    libyaml parses it and Python composes it, since libyaml's composer would overflow the stack on deep nesting.
    """

    def __init__(self, stream: bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        yaml.composer.Composer.__init__(self)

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
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ". Indent with spaces, not tabs, and quote a value that starts with %, @ or `"
        hint = hint if "cannot start any token" in str(error.problem) else ""
        raise ConfigError(f"{label}{line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{label} is not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ConfigError(f"{label} is nested too deeply") from None


def read_config(path: Path, model: type[Model], label: str) -> Model | None:
    """The file as it is now, or None if there is none. Parsing is cached by content, so an edit always shows."""
    try:
        with path.open("rb") as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES) + 1)
    except FileNotFoundError:
        # A file that was meant to restrict something must not pass for an absent one.
        if path.is_symlink():
            raise ConfigError(f"{label} is a link to a file that does not exist") from None
        if path.with_suffix(".yml").exists():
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
