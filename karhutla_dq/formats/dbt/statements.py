"""The SQL of a model or a test, with dbt's tables under their names in the project.

A manifest holds compiled SQL only for what dbt's last command selected, and an incremental model's is often that of its
newest rows alone. So code with no Jinja but `ref`, `source`, `this`, `config` and `is_incremental` is filled in here.
Templates are parsed, and never run.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes as jinja

from karhutla_dq.formats.dbt.generic_tests import known_tests
from karhutla_dq.formats.dbt.manifest import Manifest, Node
from karhutla_dq.names import TableName, fold, quote

_PART = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_TEXT_OR_COMMENT = r"'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/"
_NAME_IN_CODE = re.compile(
    rf"{_TEXT_OR_COMMENT}|(?P<from>(?:from|join)\s+)?(?P<name>{_PART}(?:\.{_PART})*)", re.S | re.I
)
# dbt evaluates an argument that is one of these calls, even with no braces round it.
_EVALUATED = re.compile(r"\{[{%#]|^\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*$", re.S)
# What dbt puts in the place of a table under --empty, under --sample, and for one batch of a microbatch model.
_SOME_ROWS = re.compile(r"\(select \* from [^()\n]+ where (false limit 0|\S+ >= '[^']+' and \S+ < '[^']+')\)")
_RELATIONS = ("to", "compare_model")
_COMPILE = "Run `dbt compile --full-refresh` as dbt's last command"


class NoSql(Exception):
    """The manifest does not tell a node's SQL. The message says what to do."""


class _NeedsDbt(Exception):
    """A template holds Jinja that only dbt can evaluate."""


class Statements:
    def __init__(self, manifest: Manifest, names: Mapping[str, TableName], catalogs: Mapping[str | None, str]) -> None:
        """`names` has each stored node's table, and `catalogs` the project's name for each of dbt's databases."""
        self._manifest, self._names = manifest, names
        self._catalogs = {fold(database or ""): catalog for database, catalog in catalogs.items()}
        self._by_short_name = {name.key[1:]: name for name in names.values()}
        self._known = known_tests(manifest.adapter)
        relations = ((manifest.nodes[key].relation_name or "", name) for key, name in names.items())
        self._files = {text: name for text, name in relations if text and not is_plain_name(text)}

    def of_model(self, node: Node) -> str:
        """The SELECT that gives all of a model's rows. Raises NoSql."""
        with suppress(_NeedsDbt):
            return self._filled(node, node.raw_code)
        sql = self._compiled(node)
        if node.config.materialized == "incremental" and self._names[node.unique_id].sql in sql:
            raise NoSql(f"The manifest has only the SQL that adds to {node.name}. {_COMPILE}")
        return sql

    def of_test(self, node: Node) -> str:
        """The SELECT whose rows are the test's failures. Raises NoSql."""
        # dbt's own tests never vary. A package's differ between its versions, so there dbt's SQL comes first.
        if not (node.compiled_code and node.test_metadata and node.test_metadata.namespace):
            with suppress(_NeedsDbt):
                return self._generic(node) if node.test_metadata else self._filled(node, node.raw_code)
        return self._compiled(node)

    def of_freshness(self, source: Node) -> str:
        """The SELECT of the time when a source was last loaded. Raises NoSql."""
        if source.loaded_at_query:
            try:
                return self._filled(source, source.loaded_at_query)
            except _NeedsDbt:
                raise NoSql("Its loaded_at_query holds Jinja other than {{ this }}. Write it as plain SQL") from None
        if not source.loaded_at_field:
            raise NoSql("It has a freshness, and no loaded_at_field or loaded_at_query to measure that by")
        among = source.freshness and source.freshness.filter
        latest = f"SELECT max({source.loaded_at_field}) FROM {self._names[source.unique_id].sql}"
        return self.renamed(f"{latest} WHERE {among}" if among else latest)

    def subject_of(self, test: Node) -> str | None:
        """The id of the node that a generic test is written on. dbt names none for a source's test."""
        written = test.test_metadata.arguments.get("model") if test.test_metadata else None
        with suppress(_NeedsDbt):
            return test.attached_node or self._named_in(test, str(written)).unique_id
        return None

    def renamed(self, sql: str) -> str:
        """With each name in one of dbt's databases as the project knows it."""

        def replacement(found: re.Match[str]) -> str:
            parts = re.findall(_PART, found["name"] or "")
            words = [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in parts]
            before = found["from"] or ""
            if before and (table := self._by_short_name.get(tuple(map(fold, words)))):
                return before + table.sql
            if len(parts) < 3 or (catalog := self._catalogs.get(fold(words[0]))) is None:
                return found[0]
            is_column = len(parts) > 3 or found.string.startswith(".*", found.end())
            return before + (".".join(parts[2:]) if is_column else TableName(catalog, *words[1:]).sql)

        for text, name in self._files.items():
            sql = sql.replace(text, name.sql)
        return _NAME_IN_CODE.sub(replacement, sql).strip().rstrip("; \t\r\n")

    def _compiled(self, node: Node) -> str:
        if not node.compiled_code:
            raise NoSql(f"The manifest has no compiled SQL for {node.name}. {_COMPILE}")
        if any(
            part not in node.raw_code + (node.config.where or "") for part in _SOME_ROWS.findall(node.compiled_code)
        ):
            raise NoSql(f"{node.name} was compiled with --empty, with --sample, or for one batch. {_COMPILE}")
        return self.renamed(node.compiled_code)

    def _generic(self, test: Node) -> str:
        assert test.test_metadata
        package, name, arguments = test.test_metadata.namespace, test.test_metadata.name, test.test_metadata.arguments
        build, subject = self._known.get((package, name)), self._manifest.nodes.get(self.subject_of(test) or "")
        if not (build and subject) or self._manifest.overrides & {
            f"test_{name}",
            "get_where_subquery",
            "ref",
            "source",
        }:
            raise _NeedsDbt
        given = {key: value for key, value in arguments.items() if key != "model"}
        if any(_needs_dbt(value) for key, value in given.items() if key not in _RELATIONS):
            raise _NeedsDbt
        ephemeral: dict[str, str] = {}
        given["model"] = self._relation(subject, ephemeral)
        if test.config.where:
            given["model"] = f"(SELECT * FROM {given['model']} WHERE {test.config.where}\n) AS dbt_subquery"
        for key in (key for key in _RELATIONS if key in given):
            written = str(given[key])
            given[key] = self._relation(
                self._named_in(test, written if "{{" in written else f"{{{{ {written} }}}}"), ephemeral
            )
        try:
            return self.renamed(_after(ephemeral, build(**given)))
        except TypeError:  # It has an argument that only dbt's macro knows.
            raise _NeedsDbt from None

    def _filled(self, node: Node, template: str) -> str:
        if not template.strip() or self._manifest.overrides & {"ref", "source", "is_incremental"}:
            raise _NeedsDbt
        ephemeral: dict[str, str] = {}
        text = self._text(node, _parsed(template).body, ephemeral)
        return _after(ephemeral, self.renamed(text))

    def _text(self, node: Node, parts: Iterable[jinja.Node], ephemeral: dict[str, str]) -> str:
        return "".join(self._piece(node, part, ephemeral) for part in parts)

    def _piece(self, node: Node, part: jinja.Node, ephemeral: dict[str, str]) -> str:
        match part:
            case jinja.Output(nodes=parts):
                return self._text(node, parts, ephemeral)
            case jinja.TemplateData(data=text):
                return text
            case jinja.Call(node=jinja.Name(name="config")):
                return ""
            case jinja.Call(node=jinja.Name(name="ref" | "source")):
                return self._relation(self._called(node, part), ephemeral)
            case jinja.Name(name="this") if node.unique_id in self._names:
                return self._names[node.unique_id].sql
            case jinja.If(test=jinja.Call(node=jinja.Name(name="is_incremental")), elif_=[]):
                return self._text(node, part.else_, ephemeral)
        raise _NeedsDbt

    def _relation(self, node: Node, ephemeral: dict[str, str]) -> str:
        """What goes after FROM. An ephemeral model is added to `ephemeral`, under the name that dbt gives its CTE."""
        if not node.is_ephemeral:
            return self._names[node.unique_id].sql
        name = quote(f"__dbt__cte__{node.alias or node.name}")
        if name not in ephemeral:
            ephemeral[name] = self.renamed(self._text(node, _parsed(node.raw_code).body, ephemeral))
        return name

    def _named_in(self, node: Node, template: str) -> Node:
        for call in _parsed(template).find_all(jinja.Call):
            if isinstance(call.node, jinja.Name) and call.node.name in ("ref", "source"):
                return self._called(node, call)
        raise _NeedsDbt

    def _called(self, node: Node, call: jinja.Call) -> Node:
        """The one of the node's dependencies that a call of `ref` or `source` names."""
        values = [*call.args, *(keyword.value for keyword in call.kwargs)]
        if not call.args or not all(isinstance(value, jinja.Const) for value in values):
            raise _NeedsDbt
        *owner, name = (value.as_const() for value in call.args)
        version = next((each.value.as_const() for each in call.kwargs), None)
        is_source = isinstance(call.node, jinja.Name) and call.node.name == "source"
        found = [
            each
            for each in filter(None, map(self._manifest.nodes.get, node.depends_on.nodes))
            if (each.name, each.resource_type == "source") == (name, is_source)
            and owner in ([], [each.source_name or each.package_name])
            and str(each.version) == str(each.latest_version if version is None else version)
        ]
        if len(found) != 1:
            raise _NeedsDbt
        return found[0]


def without_comments(code: str) -> str:
    """Less the comments of SQL and of Jinja."""
    pattern = rf"{_TEXT_OR_COMMENT}|\{{#.*?#\}}"
    return re.sub(pattern, lambda found: found[0] if found[0].startswith("'") else " ", code, flags=re.S)


def is_plain_name(relation: str) -> bool:
    """False for what dbt-duckdb puts in the place of a source that is a file: its path, or a call that reads it."""
    return bool(re.fullmatch(rf"{_PART}(\.{_PART})*", relation))


@lru_cache(maxsize=1024)
def _parsed(template: str) -> jinja.Template:
    try:
        return jinja2.Environment(autoescape=False).parse(template)
    except (jinja2.TemplateSyntaxError, RecursionError):
        raise _NeedsDbt from None


def _needs_dbt(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_needs_dbt, argument))
    return isinstance(argument, dict) or bool(_EVALUATED.search(str(argument)))


def _after(ephemeral: Mapping[str, str], sql: str) -> str:
    ctes = ",\n".join(f"{name} AS (\n{text}\n)" for name, text in ephemeral.items())
    return f"WITH {ctes}\nSELECT * FROM (\n{sql}\n) AS selected" if ctes else sql
