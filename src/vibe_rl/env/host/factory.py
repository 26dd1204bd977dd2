"""Finds an id in Gymnasium's registry, and builds its environments in any process."""

import dataclasses
import pickle
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vibe_rl.env.host.no_velocity import no_velocity_specs
from vibe_rl.env.options import Constructor, unknown_option
from vibe_rl.env.user_modules import import_user_module, search_in
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

# `gymnasium.make` keeps these for itself.
_MAKE_OPTIONS = frozenset({"max_episode_steps", "disable_env_checker"})

# The extra of Gymnasium that each of its packages of environments needs.
_EXTRAS = {
    "box2d": "box2d",
    "classic_control": "classic-control",
    "mujoco": "mujoco",
    "phys2d": "jax",
    "tabular": "jax",
    "toy_text": "toy-text",
}


@dataclasses.dataclass(frozen=True)
class GymnasiumFactory:
    """Each call returns a fresh Gymnasium environment. It can be pickled for another process."""

    id: str
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    spec: EnvSpec | None = dataclasses.field(default=None, repr=False, compare=False)
    """Kept because a spawned process does not inherit what its parent registered."""
    wrappers: tuple[Callable[[Any], Any], ...] = dataclasses.field(default=(), hash=False)
    """Each takes the environment so far, and returns it wrapped."""

    def __call__(self, **extra: Any) -> gymnasium.Env[Any, Any]:
        """Build an environment, with `extra`, such as `render_mode`, on top of `kwargs`."""
        env = self._bare(extra)
        with ExitStack() as on_failure:
            on_failure.callback(env.close)
            for wrap in self.wrappers:
                env = wrap(env)
            on_failure.pop_all()
        return env

    @property
    def clips_rewards(self) -> bool:
        """Whether training learns from rewards that are clipped to [-1, 1]. Scores never are."""
        return False

    @property
    def slides_frames(self) -> bool:
        """Whether an observation is a stack of the latest frames, as `StackReplay` needs it."""
        return False

    def inside(self, *wrappers: Callable[[Any], Any]) -> Self:
        """A factory of the same environments, inside further wrappers."""
        return dataclasses.replace(self, wrappers=(*self.wrappers, *wrappers))

    def _bare(self, extra: dict[str, Any]) -> gymnasium.Env[Any, Any]:
        spec = self.spec or _find_spec(self.id, ())
        kwargs = {**self.kwargs, **extra}
        constructor = _check(self.id, spec, kwargs)
        try:
            with _explaining_dependencies(self.id, spec):
                return gymnasium.make(spec, **kwargs)
        except TypeError as error:
            # A constructor with **kwargs shows that a name is wrong only when it passes it on.
            match = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if match and match[1] in kwargs and match[1] not in constructor.names:
                raise unknown_option(self.id, match[1], _options(constructor)) from None
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        # Gymnasium depends on cloudpickle, which also carries lambdas and local classes.
        import cloudpickle

        directory = str(Path.cwd()) if str(Path.cwd()) in sys.path else None
        return _restore, (directory, cloudpickle.dumps((type(self), vars(self))))


def _restore(directory: str | None, payload: bytes) -> GymnasiumFactory:
    if directory is not None:
        search_in(directory)
    kind, fields = pickle.loads(payload)
    return kind(**fields)


def find_factory(env_id: str, kwargs: dict[str, Any], jax_ids: Collection[str]) -> GymnasiumFactory:
    """Check an id and its options as far as is possible without building the environment.

    `jax_ids` are offered too, when the id looks misspelt.
    """
    spec = _find_spec(env_id, jax_ids)
    _check(env_id, spec, kwargs)
    return GymnasiumFactory(env_id, kwargs, spec)


def _find_spec(env_id: str, jax_ids: Collection[str]) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    imported = import_user_module(module, env_id) if module else None
    usable = {key: spec for key, spec in gymnasium.registry.items() if not _is_stub(spec)}
    if module in ("", "gymnasium"):
        usable = no_velocity_specs() | usable
    if name in usable:
        return usable[name]

    stem = _without_version(name)
    jax_versions = [key for key in jax_ids if _without_version(key) == stem and not module]
    versions = [spec for key, spec in usable.items() if _without_version(key) == stem]
    if jax_versions:
        raise UsageError(f"There is no environment {env_id}. Use {jax_versions[-1]}.")
    if versions:
        latest = max(versions, key=lambda spec: spec.version or 0)
        if name == stem:  # Gymnasium takes an id without a version to mean the latest.
            return latest
        prefix = f"{module}:" if module else ""
        raise UsageError(f"Gymnasium cannot build version {name}. Use {prefix}{latest.id}.")

    known = [*jax_ids, *(key for key in usable if "/" in name or "/" not in key)]
    hint = suggestion(name, [key for key in known if key != name], listing=False)
    if imported is not None:
        origin = getattr(imported, "__file__", None) or module
        raise UsageError(
            f"Importing {origin} does not register the environment {name}. {hint}".rstrip()
        )
    hint = hint or f"If a module registers it, write MODULE:{name}."
    raise UsageError(f"There is no environment {env_id}. {hint}")


def _without_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _is_stub(spec: EnvSpec) -> bool:
    """Gymnasium keeps retired ids, such as Hopper-v3, as functions that only raise."""
    return getattr(spec.entry_point, "__module__", None) == "gymnasium.envs"


def _check(env_id: str, spec: EnvSpec, kwargs: dict[str, Any]) -> Constructor:
    with _explaining_dependencies(env_id, spec):
        constructor = Constructor.of(_load_creator(env_id, spec))
    for name in kwargs:
        if name not in _MAKE_OPTIONS and not constructor.takes(name):
            raise unknown_option(env_id, name, _options(constructor))
    constructor.check_required(env_id, {*spec.kwargs, *kwargs})
    limit = kwargs.get("max_episode_steps")
    if limit is not None and (type(limit) is not int or (limit < 1 and limit != -1)):
        raise UsageError(
            f"Option max_episode_steps of {env_id} must be a whole number above 0, "
            f"or -1 for no limit, not {limit!r}."
        )
    return constructor


def _options(constructor: Constructor) -> frozenset[str]:
    return constructor.names | {"max_episode_steps"}


def _load_creator(env_id: str, spec: EnvSpec) -> Callable[..., Any]:
    if callable(spec.entry_point):
        return spec.entry_point
    module, _, name = (spec.entry_point or "").partition(":")
    creator = getattr(import_user_module(module, env_id), name, None) if name else None
    if creator is None:
        raise UsageError(
            f"{env_id} is registered with the entry point {spec.entry_point!r}, which does not "
            "exist. An entry point is a class, or text of the form module:Class."
        )
    return creator


@contextmanager
def _explaining_dependencies(env_id: str, spec: EnvSpec) -> Iterator[None]:
    """Report what one of Gymnasium's own environments lacks. Other errors pass through."""
    try:
        yield
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        family = re.match(r"gymnasium\.envs\.(\w+)", str(spec.entry_point))
        if family is None or family[1] not in _EXTRAS:
            raise
        if type(error) is ImportError:  # Installed, but in a version that it cannot use.
            raise UsageError(f"Gymnasium cannot build {env_id}: {error}") from None
        raise UsageError(
            f"{env_id} needs a package that is not installed. "
            f'Run: pip install "gymnasium[{_EXTRAS[family[1]]}]"'
        ) from None
