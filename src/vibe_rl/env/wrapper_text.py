"""Wrappers as text, such as `gymnasium.wrappers.TimeLimit(max_episode_steps=50)`.

The text is parsed, and nothing in it is run, imported or looked up.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.env.user_modules import foreign_modules
from vibe_rl.errors import UsageError

MAX_WRAPPERS = 32
MAX_LENGTH = 4096

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}
_QUOTE_OR_GAP = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?<=[\w)])\s+(?=[A-Za-z_])""")
_EXAMPLE = "'gymnasium.wrappers.TimeLimit(max_episode_steps=50)'"


class WrapperCall(NamedTuple):
    path: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __str__(self) -> str:
        words = [*map(repr, self.args), *(f"{name}={x!r}" for name, x in self.kwargs.items())]
        return f"{self.path}({', '.join(words)})" if words else self.path


def wrapper_texts(value: Any, name: str) -> tuple[str, ...]:
    """A setting's wrappers, each in one spelling. It takes text, classes and `{path: kwargs}`."""
    if value is None or (isinstance(value, str) and value.strip().lower() in ("", "none")):
        return ()
    items = value if isinstance(value, list | tuple) else [value]
    calls = [call for item in items[: MAX_WRAPPERS + 1] for call in parse(_text(item, name), name)]
    if len(calls) > MAX_WRAPPERS:
        raise UsageError(f"{name} has more than the limit of {MAX_WRAPPERS} wrappers.")
    return tuple(map(str, calls))


def parse(text: str, name: str) -> list[WrapperCall]:
    """The wrappers in `text`, which commas or spaces separate."""
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        listed = _QUOTE_OR_GAP.sub(lambda found: found[1] or ",", text.strip())
        match ast.parse(f"[{listed}\n]", mode="eval").body:
            case ast.List([ast.List(nodes)]) | ast.List(nodes):
                return list(map(_call, nodes))
        raise ValueError("it is no list of wrappers")
    except SyntaxError as error:
        problem = error.msg
    except (RecursionError, MemoryError):
        problem = "it is nested too deeply"
    except (ValueError, TypeError) as error:
        problem = str(error)
    raise UsageError(f"Cannot read {name} {text!r:.100}: {problem}. Write one like {_EXAMPLE}.")


def _text(item: Any, name: str) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, Mapping) and len(item) == 1:
        ((path, kwargs),) = item.items()
        if isinstance(kwargs, Mapping | None):
            options = {key: _as_tuples(value) for key, value in (kwargs or {}).items()}
            return str(WrapperCall(_text(path, name), (), options))
    elif callable(item) and getattr(item, "__qualname__", "").isidentifier():
        foreign_modules.add(item.__module__)  # The caller's own code has named it.
        return f"{item.__module__}.{item.__qualname__}"
    raise UsageError(
        f"{name} holds {item!r:.60}. Give a dotted path, a class from the top of a module, or a "
        "dict from one of those to its arguments."
    )


def _as_tuples(value: Any) -> Any:
    """YAML and JSON have no tuples, and some wrappers insist on one for a shape."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _call(node: ast.expr) -> WrapperCall:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    path, names = ast.unparse(call.func), [word.arg for word in call.keywords]
    if "." not in path or not all(part.isidentifier() for part in path.split(".")):
        raise ValueError(f"{path:.60} is no dotted path from a module to a class")
    if None in names or len(set(names)) < len(names):
        raise ValueError("each argument needs a name of its own")
    kwargs = {str(word.arg): _literal(word.value) for word in call.keywords}
    return WrapperCall(path, tuple(map(_literal, call.args)), kwargs)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_WORDS[word]) if (word := node.id.lower()) in _WORDS else node


def _literal(node: ast.expr) -> Any:
    try:
        if not any(isinstance(inner, ast.Set) for inner in ast.walk(node)):  # It has no order.
            return ast.literal_eval(_Words().visit(node))
    except ValueError:
        pass
    raise ValueError(f"{ast.unparse(node):.60} is no number, quoted text, list, tuple or dict")
