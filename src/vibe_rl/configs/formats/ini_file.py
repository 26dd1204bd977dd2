"""INI files. `configparser` keeps no line numbers, and takes no keys above the first section."""

import re
from typing import Any

from vibe_rl.configs.layers import (
    OPTION_SECTIONS,
    SECTIONS,
    Table,
    guess,
    placed,
    plain_name,
    unquoted,
)
from vibe_rl.errors import UsageError
from vibe_rl.options import SWITCHES

_TOP_LEVEL = ("default", "train")  # For tools that cannot write a key outside a section.
_SECTION = re.compile(r"\[([^\]]*)\]")
_ENTRY = re.compile(r"([^=:]+)[=:](.*)")
# A comment starts a line or follows a space, and is never inside quotes.
_QUOTE_OR_COMMENT = re.compile(r""""[^"]*"|'[^']*'|(?P<comment>(?<!\S)[#;])""")


def parse_ini(text: str, name: str) -> Table:
    root = table = Table(name)
    section, key, indent = "", None, 0
    entries: list[tuple[Table, str, str, list[str]]] = []
    for number, whole in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line, place = _without_comment(whole).strip(), f"{name}:{number}"
        depth = len(whole) - len(whole.lstrip())
        if not line:
            continue
        entry, header = _ENTRY.fullmatch(line), _SECTION.fullmatch(line)
        # Unlike in `configparser`, an indented key is still a key, and known sections sections.
        opens = entry and re.fullmatch(r"[\w.-]+\s*", entry[1])
        title = plain_name(header[1]) if header else ""
        heads = title in (*SECTIONS, *_TOP_LEVEL) or re.fullmatch(r"\w+_settings|s\d+", title)
        if key and depth > indent and not (opens or heads):
            entries[-1][3].append(line)
        elif header:
            section, key, table = title, None, root
            if section not in _TOP_LEVEL:
                root.put(section, table := Table(name), place)
        elif entry:
            key, indent = _key(entry[1].strip()), depth
            table.put(key, None, place)
            entries.append((table, section, key, [entry[2]]))
        else:
            raise UsageError(f"{place}: expected key = value or [section], but got {line!r:.60}.")
    for table, section, key, lines in entries:
        with placed(table.places[key]):
            table[key] = _value(section, key, " ".join(lines).strip())
    return root


def _without_comment(line: str) -> str:
    starts = (found.start() for found in _QUOTE_OR_COMMENT.finditer(line) if found["comment"])
    return line[: next(starts, None)]


def _key(text: str) -> str:
    """Capitals are a style, even in an environment's options. N, Size and "FPS" keep their case."""
    quoted = text != unquoted(text)
    return text.lower() if text.isupper() and len(text) > 1 and not quoted else unquoted(text)


def _value(section: str, key: str, text: str) -> Any:
    """A setting stays text until its field converts it. An environment's option has no field."""
    if {section, plain_name(key.partition(".")[0])}.isdisjoint(OPTION_SECTIONS):
        return unquoted(text) if text else None
    text = unquoted(text)  # Quotes give no type in INI, and a "false" kept as text would be true.
    return SWITCHES[text.lower()] if text.lower() in SWITCHES else guess(text, key)
