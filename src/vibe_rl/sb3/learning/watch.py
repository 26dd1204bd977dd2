"""Notices when a script or a callback resets or steps the environments that a model trains on.

They are the user's objects, of any class, and the user holds them too. The only place to listen
is therefore on the objects themselves.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from vibe_rl.sb3.common.vec_env.base_vec_env import layers

# Told of a call's arguments, its keywords and its result.
Listener = Callable[[tuple[Any, ...], dict[str, Any], Any], None]


class Watch:
    """What has happened to `envs` since `clear`."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs
        self.moved = False
        # The observations, with any dones and infos. None if the move bypassed the wrappers.
        self.latest: tuple[Any, ...] | None = None
        self._arguments: dict[int, dict[str, Any]] = {}  # Of each environment's latest reset.
        self.attach()

    def attach(self) -> None:
        """Listen to the environments as they are now. A script may have replaced or copied some."""
        *wrappers, base = layers(self._envs)
        listeners: list[tuple[Any, str, Listener]] = [
            (self._envs, "reset", lambda _, __, obs: self.show(obs)),
            (self._envs, "step_wait", lambda _, __, step: self.show(step[0], *step[2:])),
        ]
        for layer in [*wrappers, base][1:]:
            listeners.append((layer, "reset", functools.partial(self._on_inner_reset, None)))
        members = getattr(base, "envs", None)
        if isinstance(members, list) and all(hasattr(env, "unwrapped") for env in members):
            for index, env in enumerate(members):
                listener = functools.partial(self._on_inner_reset, index)
                listeners.append((env.unwrapped, "reset", listener))
        else:  # They are in other processes.
            listeners.append((base, "env_method", self._on_method))
        self._base, self._listeners = base, listeners
        for owner, name, heard in listeners:
            if not isinstance(vars(owner).get(name), _Tap):
                vars(owner)[name] = _Tap(owner, name)
            vars(owner)[name].listeners.add(heard)

    def show(self, *latest: Any) -> None:
        self.moved, self.latest, self._arguments = True, latest, {}

    def clear(self) -> None:
        self.moved, self.latest, self._arguments = False, None, {}

    def repeat_arguments(self) -> None:
        """Give the next reset the seeds and options of those that bypassed the wrappers."""
        for index, arguments in self._arguments.items():
            for name, pending in (("seed", "_seeds"), ("options", "_options")):
                if arguments.get(name) is not None:
                    getattr(self._base, pending)[index] = arguments[name]

    def _on_inner_reset(self, index: int | None, _: Any, keywords: Any, __: Any) -> None:
        self.moved, self.latest = True, None
        if index is not None:
            self._arguments[index] = keywords

    def _on_method(self, args: tuple[Any, ...], keywords: dict[str, Any], _: Any) -> None:
        if (args[0] if args else keywords["method_name"]) == "reset":
            for index in self._base._get_indices(keywords.get("indices")):
                self._on_inner_reset(index, args, keywords, None)


class _Tap:
    """Stands in for one object's method. It keeps no model alive, and is left out of copies."""

    def __init__(self, owner: Any, name: str) -> None:
        method, self._owner = getattr(owner, name), owner
        self._own = vars(owner).get(name)  # Someone else's replacement for the method, if any.
        functools.update_wrapper(self, method, updated=())
        self._method, self._name = method, name
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        result = self._method(*args, **keywords)
        for listener in self.listeners:
            listener(args, keywords, result)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        if self._own is not None:
            return functools.partial, (self._own,)
        return functools.partial, (getattr(type(self._owner), self._name), self._owner)
