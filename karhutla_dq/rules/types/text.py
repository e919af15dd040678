"""Each value of one column, as text."""

import json
import re
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from karhutla_dq.rules.check import Number, ReadAs
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Rejections
from karhutla_dq.rules.rows import Test, ValueCheck
from karhutla_dq.rules.search import MatchOn, Search
from karhutla_dq.rules.table import Column
from karhutla_dq.rules.text_tests import TextTest
from karhutla_dq.rules.types.values import RangeCheck
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Op, Sql, all_of, any_of, untrue
from karhutla_dq.sql.regex import portable


class TextCheck(ValueCheck):
    @property
    def read_as(self) -> ReadAs:
        return "text"


def _lengths(column: Column) -> Column:
    length = Op.BYTE_LENGTH(column.value) if column.type == "BLOB" else Op.LENGTH(column.text)
    return Column.of(f"the length of {column.name}", "BIGINT", length)


class ExpectColumnValueLengthsToBeBetween(RangeCheck, TextCheck):
    says = "the length of {column} is {bounds}"

    def accepts(self, column: Column) -> Test:
        return self.in_range(_lengths(column))


class ExpectColumnValueLengthsToEqual(TextCheck):
    says = "the length of {column} is {value}"
    value: Number

    def accepts(self, column: Column) -> Test:
        return _lengths(column).is_in([self.value])


def _combine(matches: list[Sql], match_on: MatchOn) -> Sql:
    return (
        all_of(*matches) if match_on == "all" else any_of(*matches) if match_on == "any" else untrue(any_of(*matches))
    )


def searched(column: Column, patterns: tuple[str, ...], match_on: MatchOn) -> Test:
    try:
        rewritten = tuple(text for text in map(portable, patterns) if text is not None)
    except (re.error, OverflowError, RecursionError) as error:
        raise RuleError(ErrorCode.BAD_ARGUMENT, f"the regex is not valid: {error}") from None
    if len(rewritten) == len(patterns):
        matches = [Op.MATCHES(column.text, sql.Literal(each), costly=True) for each in rewritten]
        return Search(_combine(matches, match_on), column, rewritten, match_on)
    return Rejections(column.text, TextTest("regex", (match_on, *patterns)))


class ExpectColumnValuesToMatchRegex(TextCheck):
    """A search with Python's meaning, anywhere in the value."""

    says = "{column} matches {regex}"
    regex: str = "(?s).*"

    def accepts(self, column: Column) -> Test:
        return searched(column, (self.regex,), "any")


class ExpectColumnValuesToNotMatchRegex(TextCheck):
    says = "{column} does not match {regex}"
    regex: str

    def accepts(self, column: Column) -> Test:
        return searched(column, (self.regex,), "none")


class ExpectColumnValuesToMatchRegexList(TextCheck):
    says = "{column} matches {match_on} of {regex_list}"
    regex_list: tuple[str, ...] = Field(min_length=1)
    match_on: Literal["any", "all"] = "any"

    def accepts(self, column: Column) -> Test:
        return searched(column, self.regex_list, self.match_on)


class ExpectColumnValuesToNotMatchRegexList(TextCheck):
    says = "{column} matches none of {regex_list}"
    regex_list: tuple[str, ...] = Field(min_length=1)

    def accepts(self, column: Column) -> Test:
        return searched(column, self.regex_list, "none")


class LikeCheck(TextCheck):
    """SQL's LIKE, sensitive to case."""

    escape: str | None = Field(default=None, min_length=1, max_length=1)

    def like(self, column: Column, patterns: tuple[str, ...], match_on: MatchOn) -> Test:
        like, escape = (Op.LIKE, []) if self.escape is None else (Op.LIKE_WITH_ESCAPE, [sql.Literal(self.escape)])
        matches = [like(column.text, sql.Literal(pattern), *escape, costly=True) for pattern in patterns]
        return _combine(matches, match_on)


class ExpectColumnValuesToMatchLikePattern(LikeCheck):
    says = "{column} is like {like_pattern}"
    like_pattern: str

    def accepts(self, column: Column) -> Test:
        return self.like(column, (self.like_pattern,), "any")


class ExpectColumnValuesToNotMatchLikePattern(LikeCheck):
    says = "{column} is not like {like_pattern}"
    like_pattern: str

    def accepts(self, column: Column) -> Test:
        return self.like(column, (self.like_pattern,), "none")


class ExpectColumnValuesToMatchLikePatternList(LikeCheck):
    says = "{column} is like {match_on} of {like_pattern_list}"
    like_pattern_list: tuple[str, ...] = Field(min_length=1)
    match_on: Literal["any", "all"] = "any"

    def accepts(self, column: Column) -> Test:
        return self.like(column, self.like_pattern_list, self.match_on)


class ExpectColumnValuesToNotMatchLikePatternList(LikeCheck):
    says = "{column} is like none of {like_pattern_list}"
    like_pattern_list: tuple[str, ...] = Field(min_length=1)

    def accepts(self, column: Column) -> Test:
        return self.like(column, self.like_pattern_list, "none")


def _parses(column: Column, test: TextTest) -> Test:
    if column.kind is not Kind.TEXT and not column.inferred:
        raise column.wrong_type("text")
    return Rejections(column.text, test)


class ExpectColumnValuesToMatchStrftimeFormat(TextCheck):
    says = "{column} is a date or time written as {strftime_format}"
    strftime_format: str

    def accepts(self, column: Column) -> Test:
        form = self.strftime_format
        try:
            datetime.strptime(datetime(2000, 1, 2).astimezone().strftime(form), form)
        except (ValueError, re.error) as error:
            raise RuleError(ErrorCode.BAD_ARGUMENT, f"strftime_format is not valid: {error}") from None
        return _parses(column, TextTest("strptime", (form,)))


class ExpectColumnValuesToBeDateutilParseable(TextCheck):
    says = "{column} can be read as a date"

    def accepts(self, column: Column) -> Test:
        return _parses(column, TextTest("dateutil"))


class ExpectColumnValuesToBeJsonParseable(TextCheck):
    says = "{column} is JSON"

    def accepts(self, column: Column) -> Test:
        if column.kind is not Kind.TEXT and not column.inferred:
            return sql.FALSE
        return _parses(column, TextTest("json"))


class ExpectColumnValuesToMatchJsonSchema(TextCheck):
    """A value that is not JSON is unexpected. A `$ref` is never fetched from elsewhere."""

    says = "{column} is JSON that fits its schema"
    json_schema: dict[str, Any]

    def accepts(self, column: Column) -> Test:
        from jsonschema import SchemaError
        from jsonschema.validators import validator_for

        draft = validator_for(self.json_schema)
        try:
            draft.check_schema(self.json_schema)
        except SchemaError as error:
            raise RuleError(ErrorCode.BAD_ARGUMENT, f"json_schema is not valid: {error.message}") from None
        return _parses(column, TextTest("schema", (json.dumps(self.json_schema),)))
