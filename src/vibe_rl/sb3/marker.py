"""Classes that a script only names, to choose a part of a model."""

from typing import Any, ClassVar

from vibe_rl.errors import UsageError


class Marker:
    argument: ClassVar[str]  # Which takes the class.
    instead: ClassVar[str] = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UsageError(
            f"{type(self).__name__} cannot be built by itself here. Pass the class to a model, as "
            f"{self.argument}. {self.instead}".strip()
        )
