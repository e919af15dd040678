"""`{"$PARAMETER": ...}`: a name, or GX's small arithmetic of numbers and dates. Nothing is evaluated as Python."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from karhutla_dq.names import did_you_mean

MAX_EXPRESSION_LENGTH = 500

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,  # in floats, so that no power takes long
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"sin": math.sin, "cos": math.cos, "tan": math.tan, "exp": math.exp, "abs": abs, "trunc": int},
    "round": lambda number, digits=None: round(float(number), digits),
    "sgn": lambda number: (number > 1e-12) - (number < -1e-12),
    "datetime": datetime,
    "timedelta": timedelta,
}


def expression_of(argument: Any) -> str | None:
    return str(argument["$PARAMETER"]) if isinstance(argument, dict) and "$PARAMETER" in argument else None


def resolve(expression: str, parameters: Mapping[str, Any], now: Callable[[], datetime]) -> Any:
    """Computes an expression's value. Raises ValueError, naming the cause."""

    def evaluate(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name) if name in parameters:
                return _operand(name, parameters[name])
            case ast.Name(id="PI" | "pi" | "E" | "e" as name):
                return math.pi if name.lower() == "pi" else math.e
            case ast.Name(id=name):
                hint = did_you_mean(name, parameters) or " Set it under suite_parameters, or with --param."
                raise ValueError(f"no value for the parameter {name!r}.{hint}")
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](evaluate(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](evaluate(left), evaluate(right))
            case ast.Call(func=ast.Name(id="now"), args=[], keywords=[]):
                return now()
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in _FUNCTIONS:
                named = {str(keyword.arg): evaluate(keyword.value) for keyword in keywords}
                return _FUNCTIONS[name](*map(evaluate, arguments), **named)
        raise ValueError(f"`{ast.unparse(node)}` is not supported in a parameter expression")

    if expression.strip() in parameters:
        return parameters[expression.strip()]
    if expression.strip().startswith("urn:"):
        raise ValueError(
            f"{expression.strip()[:300]!r} names a metric of another validation, which is not looked up. Give its "
            "value under that whole name, in suite_parameters or with --param, or write a short name in its place"
        )
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"a parameter expression holds at most {MAX_EXPRESSION_LENGTH} characters")
    try:
        value = evaluate(ast.parse(expression.strip().replace("^", "**").replace("#", "$"), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{expression!r} is neither a parameter's name nor an expression") from None
    except (ArithmeticError, TypeError) as error:
        raise ValueError(f"{expression!r} cannot be computed: {error}") from None
    if isinstance(value, timedelta):
        raise ValueError(f"{expression!r} is a length of time: add it to now() or to a datetime(...)")
    return value.isoformat() if isinstance(value, datetime) else value


def _operand(name: str, value: Any) -> Any:
    if isinstance(value, int | float | datetime):
        return value
    for parse in (int, float, datetime.fromisoformat):
        with suppress(ValueError):
            return parse(str(value))
    raise ValueError(f"the parameter {name!r} is neither a number nor a date, so it cannot be computed with")
