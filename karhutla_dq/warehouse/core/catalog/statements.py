"""Reads a script of writes far enough to be certain what each changes. Any other form is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from karhutla_dq.names import DEFAULT_CATALOG, TableName, fold, quote
from karhutla_dq.sql.select import (
    BadSQL,
    ForbiddenSQL,
    is_denied_function,
    parse_select,
    resolve_table,
    statement_types,
)
from karhutla_dq.sql.tokens import Token, find, join, split, tokenize

MAX_STATEMENTS = 10_000
VERBS = ("insert", "update", "delete", "truncate", "merge", "create", "drop", "alter")

_ACCEPTED = (
    "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, MERGE, ALTER TABLE, and CREATE or DROP of a TABLE, VIEW or SCHEMA"
)


@dataclass(frozen=True)
class WriteStatement:
    verb: str
    kind: Literal["TABLE", "VIEW", "SCHEMA"]
    target: TableName
    """For a schema, the table's part is empty."""
    head: str
    """The words before the target."""
    tail: Sequence[Token]
    """The words after it."""
    renamed: TableName | None = None

    @property
    def scope(self) -> tuple[str, ...]:
        return self.target.key[:2] if self.kind == "SCHEMA" else self.target.key

    @property
    def is_optional(self) -> bool:
        """True if it says IF EXISTS or IF NOT EXISTS."""
        return self.head.endswith(" exists")

    def sql(self, tail: str | None = None) -> str:
        """The statement's text with its target's full name, so that DuckDB cannot take it for another table."""
        name = ".".join(map(quote, self.target.parts[: len(self.scope)]))
        return f"{self.head} {name} {join(self.tail) if tail is None else tail}"


class Words:
    """A cursor over tokens."""

    def __init__(self, tokens: Sequence[Token], place: int = 0) -> None:
        self.tokens = tokens
        self.place = place

    def take(self, *phrases: str) -> str:
        """The first of these phrases that comes next, or nothing."""
        for phrase in phrases:
            wanted = phrase.split()
            if [token.word for token in self.tokens[self.place : self.place + len(wanted)]] == wanted:
                self.place += len(wanted)
                return phrase
        return ""

    def path(self) -> tuple[str, ...]:
        parts: list[str] = []
        while not parts or self.take("."):
            if self.place == len(self.tokens) or not self.tokens[self.place].is_name:
                raise BadSQL("Write a name as an identifier, in double quotes if it needs them")
            parts.append(self.tokens[self.place].name)
            self.place += 1
        return tuple(parts)


def holds_write(sql: str) -> bool:
    pieces = split(tokenize(sql.encode(errors="replace").decode()), ";")
    return any(Words(piece, _verb_place(piece)).take(*VERBS) for piece in pieces if piece)


def _verb_place(tokens: Sequence[Token]) -> int:
    return find(tokens, *VERBS) if tokens[0].word == "with" else 0


def read_script(sql: str) -> list[WriteStatement]:
    statement_types(sql)  # DuckDB's grammar has the first word, and words the syntax errors
    pieces = [piece for piece in split(tokenize(sql), ";") if piece]
    if not 1 <= len(pieces) <= MAX_STATEMENTS:
        raise BadSQL(f"A script holds 1 to {MAX_STATEMENTS:,} statements, and this one has {len(pieces):,}")
    statements = [_read_statement(piece) for piece in pieces]
    if len({statement.scope[0] for statement in statements}) > 1:
        raise BadSQL("A script is one transaction, which can write to one catalog only. Send one for each")
    return statements


def _read_statement(tokens: Sequence[Token]) -> WriteStatement:
    start = _verb_place(tokens)
    words = Words(tokens, start)
    verb = words.take(*VERBS)
    kind = "table"
    if verb in ("create", "drop", "alter"):
        words.take("or replace")
        kind = words.take("table") if verb == "alter" else words.take("table", "view", "schema")
        words.take("if exists", "if not exists")
    else:
        words.take("into", "or replace into", "or ignore into", "from", "table")
    if not verb or not kind or (start and verb not in ("insert", "update", "delete")):
        what = join(tokens[: 2 if verb else 1]).upper()[:40]
        raise ForbiddenSQL(
            f"{what} is not accepted here. The warehouse takes {_ACCEPTED}. "
            "A script holds writes only, and is one transaction already"
        )
    if any(token.word == ";" for token in tokens):
        raise ForbiddenSQL("Where this statement ends is not certain")
    head = f"{join(tokens[:start])} {' '.join(token.word for token in tokens[start : words.place])}".strip()
    path = words.path()
    tail = tokens[words.place :]
    if kind == "schema":
        if len(path) > 2:
            raise BadSQL("A schema's name is schema or catalog.schema")
        catalog, schema = (DEFAULT_CATALOG, *path)[-2:]
        statement = WriteStatement(verb, "SCHEMA", TableName(catalog, schema, ""), head, tail)
    else:
        statement = WriteStatement(verb, "VIEW" if kind == "view" else "TABLE", resolve_table(path), head, tail)
    return _check_tail(statement)


def _check_tail(statement: WriteStatement) -> WriteStatement:
    tail, words = statement.tail, Words(statement.tail)
    if statement.verb == "drop" or statement.kind == "SCHEMA":
        if [token.word for token in tail] not in ([], ["restrict"]):
            raise ForbiddenSQL("Name one table, view or schema at a time, with no CASCADE and no option")
    elif statement.verb == "create":
        end = find(tail, ")") + 1 if words.take("(") else 0
        if end < len(tail) and tail[end].word != "as":
            raise ForbiddenSQL(f"CREATE takes a list of columns or AS and a query, and no {tail[end].text[:40]}")
        _check_definitions(tail[:end], depth=1)
    elif statement.verb == "alter":
        if words.take("rename to"):
            return replace(statement, renamed=TableName(*statement.target.parts[:2], words.path()[-1]))
        if not words.take("add", "drop", "alter", "rename") or find(tail, ",") < len(tail):
            raise ForbiddenSQL("ALTER TABLE takes one ADD, DROP, ALTER or RENAME")
        words.take("column")
        words.take("if exists", "if not exists")
        words.path()  # may have dots, for a struct's field
        _check_definitions(tail[words.place - 1 :], depth=0)
    elif find(tail, "returning") < len(tail):
        raise ForbiddenSQL("RETURNING is not accepted: a write answers with its number of rows. SELECT them afterwards")
    return statement


def _check_definitions(tokens: Sequence[Token], depth: int) -> None:
    """Refuses columns and constraints that could get round a grant or a mask. DuckDB itself refuses subqueries."""
    for token, following in pairwise(tokens):
        if token.word == "references":
            # A violation would tell of another table's rows, whatever the grants.
            raise ForbiddenSQL("REFERENCES is not accepted. Declare foreign keys in config/tables.yaml")
        if token.word == "as" and token.depth == depth:
            raise ForbiddenSQL("A generated column is not accepted, since it would escape masks. Use a view")
        if following.word == "(" and is_denied_function(token.name):
            raise ForbiddenSQL(f"The function {fold(token.name)} is not allowed")
        if following.word == ".":  # it could name a stored type or macro
            raise ForbiddenSQL(f"A name under {token.text} is not allowed here: use built-in types and functions")


def merge_parts(statement: WriteStatement) -> tuple[str, str, str]:
    """A MERGE's tail: what comes before its source, the source, and the rest, which is checked to read no table."""
    numbers = iter(range(1, len(statement.tail) + 1))
    tail = [token._replace(text=f"${next(numbers)} ") if token.word == "?" else token for token in statement.tail]
    start, first_action = find(tail, "using") + 1, find(tail, "when")
    joins = [place for place in range(start, first_action) if not tail[place].depth]
    end = max((place for place in joins if tail[place].word in ("on", "using")), default=start)
    expressions: list[Sequence[Token]] = [tail[end + 1 : first_action]]
    for action in split(tail[first_action + 1 :], "when"):
        then = find(action, "then")
        expressions.append(action[find(action, "and") + 1 : then])
        expressions.append(action[find(action, "set", "values", "error", start=then) + 1 :])
    if parse_select("SELECT " + ", ".join(join(expression) for expression in expressions if expression)).references:
        raise ForbiddenSQL("A MERGE can read other tables only in its USING clause. Move the subquery there")
    return join(tail[:start]), join(tail[start:end]), join(tail[end:])
