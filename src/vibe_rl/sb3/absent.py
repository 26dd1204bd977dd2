"""The paths and names of Stable-Baselines3 that have no file or definition here.

An import hook serves them for all of `vibe_rl.sb3`. A real file or name always comes first.
"""

import dis
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_ROOT = "vibe_rl.sb3"

_ALGORITHM = "Use PPO, or write an algorithm of your own: see docs/extending.md."
_NETWORK = (
    "Networks here are JAX's, and not torch's. Shape them with policy_kwargs such as net_arch, "
    "or write an Equinox encoder: see docs/extending.md."
)
_UPDATE = "To change how a model learns, write an algorithm of your own: see docs/extending.md."
_BUFFER = "Use model.rollout_buffer."
_PICKLE = (
    "Nothing here reads or writes a pickle. Use a model's save, load, save_replay_buffer and "
    "load_replay_buffer, or NumPy's savez for arrays of your own."
)

# Modules whose contents are in another module.
MOVED = {
    **{f"{name}.{name}": name for name in ("a2c", "crossq", "ddpg", "dqn", "ppo", "ppo_mask")},
    **{f"{name}.{name}": name for name in ("ppo_recurrent", "qrdqn", "sac", "td3", "tqc")},
    "common.vec_env.vec_extract_dict_obs": "common.vec_env.observations",
    "common.vec_env.vec_transpose": "common.vec_env.observations",
    "common.wrappers.action_masker": "common.wrappers",
    "common.wrappers.time_feature": "common.wrappers",
}

# Modules that do not exist, and what to use instead.
MODULES = {
    "ars": _ALGORITHM,
    "trpo": _ALGORITHM,
    "common.distributions": "Use those of vibe_rl.nn, in an algorithm of your own.",
    "common.maskable.distributions": "Call policy.get_distribution with action_masks.",
    **dict.fromkeys(("common.maskable.buffers", "common.recurrent.buffers"), _BUFFER),
    "common.recurrent.type_aliases": "The states of an LSTM are plain tuples here.",
    "common.vec_env.async_eval": "Use evaluate_policy on a SubprocVecEnv.",
    "common.vec_env.patch_gym": "Port an environment of the old gym package, or use shimmy.",
}

# Names that do not exist in any module, and what to use instead.
NAMES = {
    **dict.fromkeys(("ARS", "TRPO"), _ALGORITHM),
    **dict.fromkeys(("BaseFeaturesExtractor", "BatchRenorm", "BatchRenorm1d"), _NETWORK),
    **dict.fromkeys(("MlpExtractor", "create_mlp", "get_actor_critic_arch"), _NETWORK),
    **dict.fromkeys(("Actor", "ContinuousCritic", "Critic", "CrossQCritic"), _NETWORK),
    **dict.fromkeys(("QNetwork", "QuantileNetwork"), _NETWORK),
    **dict.fromkeys(("LOG_STD_MAX", "LOG_STD_MIN"), "Use -20 and 2, which cannot be changed."),
    "EXPECTED_METHOD_NAME": "Name the environment's method action_masks.",
    "maybe_make_env": "Use gymnasium.make, or give the model an id.",
    "AsyncEval": MODULES["common.vec_env.async_eval"],
    "HER": "Pass replay_buffer_class=HerReplayBuffer to DQN, SAC, TD3, DDPG or TQC.",
    **dict.fromkeys(("data_to_json", "json_to_data", "load_from_pkl", "save_to_pkl"), _PICKLE),
    **dict.fromkeys(("load_from_zip_file", "save_to_zip_file"), _PICKLE),
    **dict.fromkeys(("conjugate_gradient_solver", "flat_grad", "quantile_huber_loss"), _UPDATE),
    "get_parameters_by_name": "Use the model's get_parameters.",
    "polyak_update": "Set the model's tau, or use optax.incremental_update on JAX's arrays.",
    "preprocess_obs": "A policy does this itself, so give it observations as they are.",
    "update_learning_rate": "Assign a number or a schedule to the model's learning_rate.",
}


def install() -> None:
    """Called once the package has its own `__getattr__`, and before any module of it loads."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    _explain_names(sys.modules[_ROOT])


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{_ROOT}."):
            return None
        if spec := PathFinder.find_spec(fullname, path):
            spec.loader = spec.loader and _FromFile(spec.loader)
            return spec
        known = _short(fullname) in MOVED or _short(fullname) in MODULES
        return ModuleSpec(fullname, _FromTables()) if known else None


class _FromFile(Loader):
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        if "__all__" in vars(module):  # The others are internal.
            _explain_names(module)


class _FromTables(Loader):
    def exec_module(self, module: ModuleType) -> None:
        name = _short(module.__name__)
        if name in MODULES:
            # With its `name` set, `from package import module` would swallow it.
            raise ModuleNotFoundError(f"{_ROOT} has no module {name}. {MODULES[name]}")
        home = importlib.import_module(f"{_ROOT}.{MOVED[name]}")
        vars(module).update({key: getattr(home, key) for key in ("__all__", *home.__all__)})
        _explain_names(module)


def _explain_names(module: ModuleType) -> None:
    own, folders = vars(module).get("__getattr__"), vars(module).get("__path__")

    def missing(name: str) -> Any:
        # Scripts write `sb3.common.monitor.Monitor` after importing only the package.
        path = f"{module.__name__}.{name}"
        if folders and not name.startswith("_") and PathFinder.find_spec(path, folders):
            return importlib.import_module(path)
        try:
            if own:
                return own(name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        except AttributeError:
            if not (advice := NAMES.get(name) or MODULES.get(_short(path))):
                raise
        # `from x import name` hides an AttributeError's message, and `hasattr` needs that class.
        caller = sys._getframe(1)
        importing = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if importing else AttributeError)(f"{_ROOT} has no {name}. {advice}")

    vars(module)["__getattr__"] = missing


def _short(path: str) -> str:
    return path.removeprefix(f"{_ROOT}.")
