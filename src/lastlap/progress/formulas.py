"""Works out the arithmetic in readers and decks. An unknown value is NaN; nothing is executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from lastlap.core.errors import FormatError

UNKNOWN = math.nan
_MOST_CHARS = 200
#: Quotes, and a keyword straight after a number, would make Python's parser print a warning.
_NOT_PLAIN = re.compile(r"""[^ -~\t]|['"\\]|[0-9][.j]?(?:and|else|for|i[fns]|not|or)""")

#: What a formula may ask about the values that a name has had. A bare name is its `last`.
HISTORY = ("first", "highest", "sum", "count", "advance", "each", "line")
#: Answers for one of those words and a name.
Lookup = Callable[[str, str], float]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
#: All take one number, but for `date`, which takes a year, a month and a day.
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "date": lambda y, m, d: datetime(int(y), int(m), int(d), tzinfo=UTC).timestamp(),
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": int,
}


def holds(value: float) -> bool:
    return value != 0 and not math.isnan(value)


def names_in(formula: str) -> set[str]:
    """Raises `FormatError` if it is no formula."""
    return set(_names(_parsed(formula)))


def evaluate(formula: str, lookup: Lookup) -> float:
    try:
        return _value(_parsed(formula), lookup)
    except (FormatError, RecursionError):
        return UNKNOWN


@lru_cache(maxsize=512)
def _parsed(formula: str) -> ast.expr:
    if len(formula) > _MOST_CHARS or _NOT_PLAIN.search(formula):
        raise FormatError(f"a formula is plain arithmetic of at most {_MOST_CHARS} characters")
    try:
        tree = ast.parse(formula.strip(), mode="eval").body
    except SyntaxError as error:
        raise FormatError(f"{formula!r} is no formula: {error.msg}") from None
    list(_names(tree))
    return tree


def _names(node: ast.expr) -> Iterator[str]:
    parts: list[ast.expr]
    match node:
        case ast.Constant(int() | float()):
            return
        case ast.Name(name):
            yield name
            return
        case ast.Call(ast.Name(word), [ast.Name()] as parts, []) if word in HISTORY:
            pass
        case ast.Call(ast.Name(word), parts, []) if word in _FUNCTIONS and len(parts) == (
            3 if word == "date" else 1
        ):
            pass
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            parts = [a, b]
        case ast.UnaryOp(ast.USub() | ast.Not(), a):
            parts = [a]
        case ast.BoolOp(_, parts):
            pass
        case _:
            raise FormatError(f"a formula cannot hold {ast.unparse(node)!r}")
    for part in parts:
        yield from _names(part)


def _value(node: ast.expr, lookup: Lookup) -> float:
    match node:
        case ast.Name(name):
            return lookup("last", name)
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return _applied(_OPERATORS[type(op)], _value(a, lookup), _value(b, lookup))
        case ast.BoolOp(ast.Or(), parts):
            # The first that is known and not zero, as for a default: `start or 0`.
            values = [_value(part, lookup) for part in parts]
            return next(filter(holds, values), 0.0 if 0 in values else UNKNOWN)
        case ast.BoolOp(_, parts):
            return float(all(holds(_value(part, lookup)) for part in parts))
        case ast.Call(ast.Name(word), [ast.Name(name)]) if word in HISTORY:
            return lookup(word, name)
        case ast.Call(ast.Name(word), parts):
            return _applied(_FUNCTIONS[word], *(_value(part, lookup) for part in parts))
        case ast.UnaryOp(op, a):
            value = _value(a, lookup)
            return float(not holds(value)) if isinstance(op, ast.Not) else -value
        case ast.Constant(int() | float() as number):
            return float(number) if number < 1e300 else UNKNOWN
    return UNKNOWN


def _applied(function: Callable[..., Any], *values: float) -> float:
    try:
        return UNKNOWN if any(map(math.isnan, values)) else float(function(*values))
    except (ArithmeticError, ValueError):
        return UNKNOWN
