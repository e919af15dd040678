"""Reads a user's SELECT in an engine's own dialect. Nothing is translated: only its tables' names are replaced."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.spark import Spark

from karhutla_dq.names import fold
from karhutla_dq.sql.select import BadSQL, ForbiddenSQL


class _AnsiSpark(Spark):
    """Spark's SQL as our sessions set it: double quotes hold a name, as on the other engines."""

    class Tokenizer(Spark.Tokenizer):
        QUOTES: ClassVar = ["'"]
        IDENTIFIERS: ClassVar = ["`", '"']


_GRAMMARS = {"postgres": sqlglot.Dialect.get_or_raise("postgres"), "spark": _AnsiSpark()}
_GRAMMARS["duckdb"] = sqlglot.Dialect.get_or_raise("duckdb")
_PARAMETER = re.compile(r"\$(\w+(?:\.\w+)?)")
_NOT_READING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.QueryTransform, exp.Describe, exp.Summarize)


@dataclass(frozen=True)
class Mention:
    """One place at which a table or a parameter is named."""

    parts: tuple[str, ...]
    start: int
    end: int
    aliased: bool = False


@dataclass(frozen=True)
class Statement:
    sql: str
    mentions: tuple[Mention, ...]
    """Each place where a stored table is named. CTEs are not among them."""
    parameters: tuple[Mention, ...]
    calls: frozenset[str]
    """Each folded word that could name a function. One that is called with a schema is also there as `.name`."""
    words: frozenset[str]
    takes_all_columns: bool

    def with_tables(self, place: Callable[[Mention], str], literals: Mapping[str, str] | None = None) -> str:
        """The SQL with `place(mention)` for each table, and `literals`, by folded name, for each `$name`."""
        texts = {at: place(at) for at in self.mentions}
        for at in self.parameters:
            if (name := fold(".".join(at.parts))) not in (literals := literals or {}):
                raise BadSQL(f"${name} has no value. A period is used by its fields, as in $period.first_day")
            texts[at] = literals[name]
        sql = self.sql
        for at in sorted(texts, key=lambda at: -at.start):
            sql = sql[: at.start] + texts[at] + sql[at.end :]
        return sql


@lru_cache(maxsize=256)
def read_statement(sql: str, grammar: str) -> Statement:
    """Raises BadSQL unless it is exactly one SELECT."""
    dialect = _GRAMMARS[grammar]
    if re.search(r'[\0\ud800-\udfff]|\b[uU]&"', sql):
        raise BadSQL('The SQL holds a NUL character, invalid Unicode or a name written as U&"..."')
    try:
        tokens = dialect.tokenize(sql)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        # sqlglot would take `(TABLE t)` for a table of that name.
        if any(token.token_type == TokenType.TABLE for token in tokens):
            raise ForbiddenSQL("Only a SELECT can run here, and TABLE t is written SELECT * FROM t")
        trees = dialect.parser().parse(tokens, sql)
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise BadSQL(f"The SQL cannot be parsed: {str(error).splitlines()[0]}") from None
    if len(trees) != 1 or not isinstance(tree := trees[0], exp.Query) or tree.find(*_NOT_READING):
        raise ForbiddenSQL("Only one SELECT can run here, and it can only read")
    tree = tree.transform(dialect.normalize_identifier, copy=False)
    mentions = [_mention(table) for table in tree.find_all(exp.Table) if _is_stored(table)]
    # PostgreSQL also reads `x.f` as `f(x)`.
    calls = {word.text for word, after in pairwise(tokens) if after.token_type == TokenType.L_PAREN}
    calls |= {word.text for before, word in pairwise(tokens) if before.token_type == TokenType.DOT}
    calls |= {
        f".{word.text}"
        for before, word, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if (before.token_type, after.token_type) == (TokenType.DOT, TokenType.L_PAREN)
    }
    return Statement(
        sql[: tokens[-1].end + 1],
        tuple(mentions),
        tuple(
            Mention(tuple(found[1].split(".")), *found.span())
            for sign in tokens
            if sign.token_type == TokenType.PARAMETER and (found := _PARAMETER.match(sql, sign.start))
        ),
        frozenset(map(fold, calls)),
        frozenset(fold(name.name) for name in tree.find_all(exp.Identifier)),
        any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star, exp.Columns))
        or any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
        or any(table.alias_column_names for table in tree.find_all(exp.Table) if _is_stored(table)),
    )


def _mention(table: exp.Table) -> Mention:
    parts = table.parts
    if not all(isinstance(part, exp.Identifier) and "start" in part.meta for part in parts):
        raise ForbiddenSQL("A table must be named in plain words")
    names = tuple(part.name for part in parts)
    return Mention(names, parts[0].meta["start"], parts[-1].meta["end"] + 1, bool(table.alias))


def _is_stored(table: exp.Table) -> bool:
    """True unless it names a table function, or a CTE that is in scope there."""
    if isinstance(table.this, exp.Func):
        return False
    inner: exp.Expr = table
    while len(table.parts) == 1 and (outer := inner.parent):
        if isinstance(outer, exp.With):
            visible = outer.expressions if outer.recursive else outer.expressions[: inner.index]
        else:
            visible = outer.ctes if isinstance(outer, exp.Query) and not isinstance(inner, exp.With) else []
        if any(cte.alias == table.name for cte in visible):
            return False
        inner = outer
    return True
