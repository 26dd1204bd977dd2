"""What a callback finds in `self.locals`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError

RESULT = "new_obs", "rewards", "dones", "infos"
_FIXED = "actions", "clipped_actions", "n_steps", "env", "total_timesteps", "self"


class Locals(dict[str, Any]):
    """It refuses an assignment that training would never read. `lazy` entries are made on use."""

    def __init__(self, lazy: dict[str, Callable[[], Any]] | None = None) -> None:
        self.in_step, self._lazy = False, lazy or {}

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._lazy[name]()

    def __contains__(self, name: Any) -> bool:
        ready = name.endswith("_buffer") if name in self._lazy else False
        stepped = name in self._lazy and super().__contains__("actions")
        return ready or stepped or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:  # type: ignore[override]
        return self[name] if name in self else default  # noqa: SIM401

    def __setitem__(self, name: str, value: Any) -> None:
        too_late = name in (*_FIXED, *self._lazy) or (name in RESULT and not self.in_step)
        if too_late and value is not self.get(name):
            raise UsageError(
                f"Assigning locals[{name!r}] would have no effect. A callback can change "
                f"{', '.join(RESULT)} in _on_step. To change actions, wrap the environment. "
                "To change values, use the rollout buffer."
            )
        if name in ("rewards", "dones") and np.shape(value) != np.shape(self[name]):
            raise UsageError(
                f"locals[{name!r}] needs an array with one entry for each environment, not "
                f"{value!r:.40}."
            )
        super().__setitem__(name, value)
