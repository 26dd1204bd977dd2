"""What people get wrong in a config file, where neither a parser nor a field would tell them."""

import re
from collections.abc import Iterator

from vibe_rl.configs.layers import NUMBER, OPTION_SECTIONS, Table, dotted, plain_name
from vibe_rl.options import listed

_PASTED = {
    r"^```": "is a code fence. Remove it",
    r"(^ *|:)\xa0": "has a no-break space. Put an ordinary one in its place",
}
YAML_SLIPS = _PASTED | {r"^ *\t": "is indented with a tab. Use spaces"}
JSON_SLIPS = _PASTED | {
    r"\A\s*\Z": "is empty, as is the whole file",
    r"^[ \t]*(//|#)": "is a comment, which JSON does not have. Remove it",
    r",\s*[]}]": "has a comma after the last item. Remove it",
}


def likely_cause(text: str, slips: dict[str, str]) -> str:
    """A sentence with a space in front, for `text` that did not parse. It may be empty."""
    for pattern, advice in slips.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f" Line {line} {advice}."
    return ""


def doubts(document: Table) -> Iterator[str]:
    """What is valid in a file, but may well not be meant."""
    if not document:
        yield f"{document.source} holds no settings."
    options = Table(document.source)
    for key, value in document.items():
        if plain_name(key.partition(".")[0]) in OPTION_SECTIONS:
            options.put(key, value, document.places.get(key))
    # No type converts an environment's option, and to Python the text "false" is true.
    quoted = [
        key
        for key, value in dotted(options).items()
        if isinstance(value, str)
        and (NUMBER.fullmatch(value) or value.lower() in ("true", "false"))
    ]
    if quoted:
        yield (
            f"{document.source}: the environment gets text for {listed(quoted)}. For a number or "
            "a switch, remove the quotes."
        )
