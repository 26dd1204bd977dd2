"""Reads the Python that Zoo files keep in strings, such as `dict(activation_fn=nn.ReLU)`.

The text is parsed, and nothing in it is run, imported or looked up.
"""

import ast
from typing import Any

from vibe_rl.errors import UsageError

MAX_LENGTH = 4096


def parse_literal(text: str, name: str) -> Any:
    """Numbers, text, lists, dicts and `dict(...)`. A name such as `nn.ReLU` becomes its text."""
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        # Text from a web page has no-break spaces, which Python does not take.
        return _value(ast.parse(text.replace("\xa0", " ").strip(), mode="eval").body)
    except SyntaxError as error:
        problem = error.msg
    except (RecursionError, MemoryError):
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise UsageError(f"Cannot read {name}: {problem}.")


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return _dict([_value(key) for key in keys], values)
        case ast.Call(ast.Name("dict"), [], words) if all(word.arg for word in words):
            return _dict([word.arg for word in words], [word.value for word in words])
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as owner, name):
            return f"{_value(owner)}.{name}"
    shown = ast.unparse(node) if node else "**"
    raise ValueError(f"{shown:.60} would have to be run. Write its value out")


def _dict(keys: list[Any], values: list[ast.expr]) -> dict[Any, Any]:
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"{key!s:.60} appears twice")
    return dict(zip(keys, map(_value, values), strict=True))
