"""`row_condition` in its three syntaxes, parsed whole into one tree. Nothing is evaluated as Python.

The tree is nested tuples, so a condition equals the object that GX rewrites it into. As on pandas, logic has two
values: a comparison with a missing value is false, and `!=` and `not in` are its negation.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.table import Column, Table, comparable
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import FALSE, Literal, Op, Sql, all_of, any_of, cast, compare, untrue
from karhutla_dq.sql.regex import portable

MAX_CONDITION_LENGTH = 100_000
MAX_CONDITION_DEPTH = 50

Node = tuple[Any, ...]

_ORDER = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PREDICATES = {"and", "or", "not", "null", "in", "search", "==", *_ORDER}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_OPERATORS: dict[type, str] = {
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.In: "IN", ast.NotIn: "NOT_IN"},
}
# pandas' `str` methods that give text. DuckDB and pandas take their cases from one library.
_TEXT_METHODS = {
    "lower": "lower({})",
    "upper": "upper({})",
    "strip": r"regexp_replace({}, '^[\t-\r\x1c-\x1f\x85\pZ]+|[\t-\r\x1c-\x1f\x85\pZ]+$', '', 'g')",
}
_DATE_PARTS = {
    **{part: f"{part}({{}})" for part in ("year", "quarter", "month", "day", "hour", "minute", "second")},
    **dict.fromkeys(("day_of_year", "dayofyear"), "dayofyear({})"),
    **dict.fromkeys(("day_of_week", "dayofweek", "weekday"), "(isodow({}) - 1)"),
}
_OBJECT_KEYS = {
    "comparison": {"column", "operator", "parameter"},
    "column_comparison": {"column", "operator", "other_column"},
    "nullity": {"column", "is_null"},
    "and": {"conditions"},
    "or": {"conditions"},
    "pass_through": {"pass_through_filter"},
}
_TOKENS = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]*)`|([&|#\n])""")


def parse_condition(written: Any) -> Node | None:
    """Raises ValueError for anything that it does not understand in full."""
    if written is None or written == "":
        return None
    return _from_text(written) if isinstance(written, str) else _from_object(written)


def _from_object(written: Any) -> Node:
    kind = written.get("type") if isinstance(written, dict) else None
    if not isinstance(kind, str) or kind not in _OBJECT_KEYS:
        raise ValueError(
            f"a condition's type is one of {', '.join(_OBJECT_KEYS)}.{did_you_mean(str(kind), _OBJECT_KEYS)}"
        )
    if set(written) - {"type"} != _OBJECT_KEYS[kind]:
        raise ValueError(f"a {kind} condition takes exactly: {', '.join(sorted(_OBJECT_KEYS[kind]))}")
    match written:
        case {"pass_through_filter": str(text)}:
            return _from_text(text)
        case {"conditions": [_, *_] as conditions}:
            return (kind, *map(_from_object, conditions))
        case {"column": {"name": str(name)}, "is_null": bool(is_null)}:
            return ("null", ("column", name)) if is_null else ("not", ("null", ("column", name)))
        case {"column": {"name": str(name)}, "operator": str(operator), "other_column": {"name": str(other)}}:
            left, right = ("column", name), ("column", other)
            return ("and", ("not", ("null", left)), ("not", ("null", right)), _comparison(left, operator, right))
        case {"column": {"name": str(name)}, "operator": str(operator), "parameter": parameter}:
            return _comparison(("column", name), operator, _value(parameter))
    raise ValueError(f'this {kind} condition is incomplete: a column is written {{"name": ...}}')


def _value(value: Any) -> Node:
    members = value if isinstance(value, list | tuple) else [value]
    if value is None or any(isinstance(member, list | tuple | dict | set | bytes | complex) for member in members):
        raise ValueError("a condition compares with text, numbers or booleans; for NULL use isnull() or nullity")
    return ("values", tuple(value)) if members is value else ("value", value)


def _comparison(left: Node, operator: str, right: Node) -> Node:
    if left[0] == "value" and right[0] not in ("value", "values") and operator in (*_ORDER, "==", "!="):
        return _comparison(right, _ORDER.get(operator, operator), left)
    if operator in ("!=", "NOT_IN"):
        return ("not", _comparison(left, "==" if operator == "!=" else "IN", right))
    if left[0] in _PREDICATES and operator == "==" and right[0] == "value" and isinstance(right[1], bool):
        return left if right[1] else ("not", left)
    if left[0] not in ("value", "values"):
        if right[0] == "values" and operator in ("==", "IN"):
            return ("in", left, right)
        if right[0] != "values" and (operator == "==" or operator in _ORDER):
            return (operator, left, right)
    raise ValueError(f"{operator} cannot compare these two sides")


def _from_text(text: str) -> Node:
    def token(match: re.Match[str]) -> str:
        # pandas gives & and | the precedence of `and` and `or`. A # would hide the rest of the text.
        signs = {"&": " and ", "|": " or ", "#": "$", "\n": " "}
        return match[1] or (signs[match[3]] if match[3] else f"col({match[2]!r})")

    if len(text) > MAX_CONDITION_LENGTH:
        raise ValueError(f"a condition holds at most {MAX_CONDITION_LENGTH:,} characters")
    try:
        return _from_syntax(ast.parse(_TOKENS.sub(token, text).strip(), mode="eval").body, 0)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f'cannot parse {text[:200]!r}: write it as in `status == "paid" and amount > 0`') from None


def _from_syntax(node: ast.expr, depth: int) -> Node:
    def inner(child: ast.expr) -> Node:
        return _from_syntax(child, depth + 1)

    if depth > MAX_CONDITION_DEPTH:
        raise ValueError(f"a condition nests at most {MAX_CONDITION_DEPTH} levels deep")
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="col"), args=[ast.Constant(value=str(name))], keywords=[]):
            return ("column", name)
        case ast.Call(func=ast.Name(id="date"), args=[ast.Constant(value=str(text))], keywords=[]):
            return ("value", text)
        case (
            ast.Constant() | ast.List() | ast.Tuple() | ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant())
        ):
            try:
                return _value(ast.literal_eval(node))
            except (ValueError, TypeError):
                raise ValueError(f"cannot compare with `{ast.unparse(node)[:200]}`; for NULL use isnull()") from None
        case ast.BoolOp(op=op, values=values):
            return ("and" if isinstance(op, ast.And) else "or", *map(inner, values))
        case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
            return ("not", inner(operand))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return ("-", ("value", 0), inner(operand))
        case ast.Call(func=ast.Name(id="abs"), args=[operand], keywords=[]):
            return ("abs", inner(operand))
        case ast.BinOp(ast.Constant(int(base)), ast.Pow(), ast.Constant(int(power))) if max(base, power) < 100:
            return ("value", base**power)  # whole, so that `id // 10**12` is exact
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return (_ARITHMETIC[type(op)], inner(left), inner(right))
        case ast.Attribute(value=ast.Attribute(value=owner, attr="dt"), attr=part) if part in _DATE_PARTS:
            return (part, inner(owner))
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
            sides = [inner(side) for side in (left, *rest)]
            links = [_comparison(sides[i], _OPERATORS[type(op)], sides[i + 1]) for i, op in enumerate(ops)]
            return links[0] if len(links) == 1 else ("and", *links)
        case ast.Call(func=ast.Attribute(value=owner, attr=method), args=arguments, keywords=keywords) if all(
            ast.unparse(keyword) == "na=False" for keyword in keywords
        ):
            if isinstance(owner, ast.Attribute) and owner.attr == "str":
                owner, method = owner.value, f"str.{method}"
            if called := _method(inner(owner), method.lower(), [inner(argument) for argument in arguments]):
                return called
    raise ValueError(f"`{ast.unparse(node)[:200]}` is not supported in a condition")


def _method(owner: Node, method: str, arguments: list[Node]) -> Node | None:
    match method, arguments:
        case (("isnull" | "isna"), []):
            return ("null", owner)
        case (("notnull" | "notna"), []):
            return ("not", ("null", owner))
        case "isin", [values]:
            return _comparison(owner, "IN", values)
        case "between", [low, high]:
            return ("and", _comparison(owner, ">=", low), _comparison(owner, "<=", high))
        case "abs", []:
            return ("abs", owner)
        case "str.len", []:
            return ("length", owner)
        case (("str.lower" | "str.upper" | "str.strip"), []):
            return (method.removeprefix("str."), owner)
        case (("str.contains" | "str.match" | "str.startswith" | "str.endswith"), [("value", str(text))]):
            patterns = {"str.contains": text, "str.match": rf"\A(?:{text})", "str.startswith": rf"\A{re.escape(text)}"}
            return ("search", owner, ("value", patterns.get(method, rf"{re.escape(text)}\Z")))
    return None


def condition_columns(node: Node | None, *, as_text: bool = False) -> Iterator[str]:
    """The columns that a condition names. With `as_text`, only those that a `str` method reads."""
    if node and node[0] == "column":
        yield from () if as_text else node[1:]
    elif node and node[0] not in ("value", "values"):
        for child in node[1:]:
            yield from condition_columns(child, as_text=as_text and node[0] not in ("search", "length", *_TEXT_METHODS))


def condition_in_words(node: Node) -> str:
    match node:
        case ("column", name):
            return str(name)
        case ("value", value):
            return repr(value)
        case ("values", values):
            return repr(list(values))
        case ("null", operand):
            return f"{condition_in_words(operand)} is null"
        case ("not", ("null", operand)):
            return f"{condition_in_words(operand)} is not null"
        case ("not", ("==" | "in" as operator, left, right)):
            return condition_in_words(("!=" if operator == "==" else "not in", left, right))
        case (function, *operands) if function.isidentifier() and function not in ("and", "or", "in"):
            return f"{function}({', '.join(map(condition_in_words, operands))})"
    grouped = ("and", "or", *(_ARITHMETIC.values() if node[0] in _ARITHMETIC.values() else "+-"))
    return f" {node[0]} ".join(
        f"({condition_in_words(part)})" if part[0] in grouped else condition_in_words(part) for part in node[1:]
    )


def condition_sql(node: Node, table: Table) -> Sql:
    """True for the rows that the condition keeps; false or NULL for the others."""
    match node:
        case ("and" | "or" as word, *conditions):
            return (all_of if word == "and" else any_of)(*(condition_sql(part, table) for part in conditions))
        case ("not", condition):
            return untrue(condition_sql(condition, table))
        case ("null", operand):
            return _operand(operand, table).missing
        case ("in", operand, (_, values)):
            column = _operand(operand, table)
            return any_of(column.is_in(values), column.missing) if None in values else column.is_in(values)
        case ("==", operand, ("value", value)):
            return _operand(operand, table).is_in([value])
        case ("search", operand, (_, pattern)):
            return Op.MATCHES(_operand(operand, table).text, _regex(pattern), costly=True)
        case (operator, operand, ("value", value)) if operator in _ORDER:
            return _operand(operand, table, like=value).compared(operator, value)
        case (operator, left, right) if operator == "==" or operator in _ORDER:
            first = _operand(left, table)
            if sides := comparable(first, _operand(right, table), strict=True):
                return compare(sides[0].value, operator.replace("==", "="), sides[1].value)
            if operator == "==":
                return FALSE
            raise first.wrong_type("values of the same kind as the other side of its row_condition")
    if (column := _operand(node, table)).kind is not Kind.BOOLEAN:
        raise column.wrong_type("booleans there, for its row_condition")
    return column.value


def _regex(pattern: str) -> Sql:
    try:
        rewritten = portable(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise RuleError(ErrorCode.BAD_ARGUMENT, f"the row_condition's regex is not valid: {error}") from None
    if rewritten is None:
        raise RuleError(ErrorCode.BAD_ARGUMENT, f"a row_condition cannot use the regex {pattern!r}")
    return Literal(rewritten)


def _operand(node: Node, table: Table, like: Any = None) -> Column:
    match node:
        case ("column", name):
            # Strict: a row whose value cannot be read must not slip out of the rule unseen.
            return table.column(name).as_type_of(like, strict=True)
        case ("value", int() | float() as number) if abs(number) < 1e38 and number % 1 == 0:
            return Column(str(number), "HUGEINT", Kind.INTEGER, Literal(int(number)))
        case ("value", int() | float() as number):
            return Column(str(number), "DOUBLE", Kind.FLOAT, Literal(float(number)))
        case ("length", operand):
            column = _operand(operand, table)
            return replace(column, type="BIGINT", kind=Kind.INTEGER, value=Op.LENGTH(column.text))
        case (method, operand) if method in _TEXT_METHODS:
            text = Sql(_TEXT_METHODS[method], _operand(operand, table).text, costly=True)
            return Column.of(condition_in_words(node), "VARCHAR", text)
        case (part, operand) if part in _DATE_PARTS:
            # pandas would count in the column's own zone, which a database does not keep.
            if (column := _operand(operand, table, like=date.min)).kind not in (Kind.DATE, Kind.TIMESTAMP):
                raise column.wrong_type(f"dates, or timestamps with no zone, for dt.{part} in its row_condition")
            return Column.of(condition_in_words(node), "BIGINT", Sql(_DATE_PARTS[part], column.value))
        case ("**", _, exponent) if exponent[0] != "value" or not exponent[1]:
            pass  # to pandas, a missing value to the power of 0 is 1
        case (operator, *operands) if operator in ("abs", *_ARITHMETIC.values()):
            sides = [_operand(side, table).as_numbers() for side in operands]
            return Column.of(condition_in_words(node), *_computed(operator, sides))
    raise RuleError(ErrorCode.BAD_ARGUMENT, f"`{condition_in_words(node)}` cannot stand there in a row_condition")


def _computed(operator: str, sides: list[Column]) -> tuple[str, Sql]:
    """The SQL type and the SQL of an arithmetic operation. Integers stay whole, since a double rounds a long ID."""
    whole = all(side.kind is Kind.INTEGER for side in sides) and operator not in ("/", "**")
    if operator == "//":  # by zero, it gives an infinity
        whole &= isinstance(divisor := sides[1].value, Literal) and divisor.value != 0
    type_name = "HUGEINT" if whole else "DOUBLE"
    values = [cast(side.value, type_name) for side in sides]
    if operator == "/":
        return type_name, Op.DIVIDE(*values)
    if operator not in ("%", "//"):
        templates = {"abs": "abs({})", "**": "pow({}, {})"}
        return type_name, Sql(templates.get(operator, f"({{0}} {operator} {{1}})"), *values)
    # Python's remainder takes the divisor's sign, as DuckDB's fmod does, and SQL's takes the dividend's.
    if whole:
        remainder = Op.REMAINDER(values[0], Sql("nullif({}, 0)", values[1]))
        quotient = "(({0} - {2}) // {1})"
    else:
        remainder = Sql("fmod({}, {})", *values)
        quotient = "(CASE WHEN {1} = 0 THEN {0} / {1} ELSE round(({0} - {2}) / {1}) END)"
    return type_name, remainder if operator == "%" else Sql(quotient, *values, remainder)
