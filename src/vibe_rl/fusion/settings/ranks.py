"""The keys of one rank as native settings, and those of the INI file that a YAML file beats."""

from collections.abc import Iterator, Sequence

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.configs.layers import Table
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import Rank, SimDict
from vibe_rl.options import field_types

_EPSILON = ("epsilon_start", "epsilon_end", "epsilon_update")


def ignored_with_yaml(sim_dict: SimDict, algorithm: str) -> list[str]:
    """FUSION builds these two from the YAML file alone. PPO and A2C do get the INI file's."""
    if algorithm not in ("dqn", "qrdqn"):
        return []
    written = (key for key in _EPSILON if sim_dict.origins[key].rank == Rank.FILE)
    return [key for key in written if sim_dict[key] is not None]


def _given(
    sim_dict: SimDict, algorithm: str, rank: Rank, ignored: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each key of one rank that gives a setting of the algorithm or of ours, and that setting."""
    fields = field_types(algorithm_named(algorithm).config)
    given = [key for key, origin in sim_dict.origins.items() if origin.rank == rank]
    for key in sorted(given, key=keys.is_native):
        names = [f"algo.{name}" for name in keys.SETTINGS.get(key, ()) if name in fields]
        names = [key] if keys.is_native(key) else ["runner.seed"] if key == "seed" else names
        if key not in ignored and (sim_dict[key] is not None or keys.is_native(key)):
            yield from ((key, name) for name in names)


def layer_of(sim_dict: SimDict, algorithm: str, rank: Rank, ignored: Sequence[str] = ()) -> Table:
    layer = Table()
    for key, name in _given(sim_dict, algorithm, rank, ignored):
        layer.places.pop(name, None)
        layer.put(name, sim_dict[key], sim_dict.place(key) or (key if key != name else None))
    return layer


def replaced_by(
    sim_dict: SimDict, algorithm: str, ignored: Sequence[str], settings: Table
) -> Iterator[str]:
    """The two files go together, so it is easy to edit the one that does not count."""
    for key, name in _given(sim_dict, algorithm, Rank.FILE, ignored):
        if name in settings and settings[name] != sim_dict[key]:
            yield sim_dict.about(key, f"{settings.origin(name)} replaces it with {settings[name]}")
