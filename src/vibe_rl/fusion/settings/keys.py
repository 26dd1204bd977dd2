"""FUSION's keys: those that we model, those that we do not, and those that change no result."""

import dataclasses
import functools
from typing import Any

from vibe_rl.configs.layers import SECTIONS, guess
from vibe_rl.configs.zoo.literals import parse_literal
from vibe_rl.env.builtin.optical.network import rate_distribution
from vibe_rl.errors import UsageError
from vibe_rl.options import SWITCHES, checked, closest, field_types, option

MAX_RUNS = 1000
MAX_OTHER_KEYS = 500  # Those that are not in KNOWN.
TABULAR = ("q_learning", "epsilon_greedy_bandit", "ucb_bandit")
FOR_ALL_RUNS = ("run_id", "use_unified_env")  # A further section cannot change these.
PLAIN = str | int | float | list | dict | None  # A script may also put objects in a sim_dict.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Modelled:
    """The defaults are those of FUSION's template. With none, the algorithm's own holds."""

    network: str = option("NSFNet", "A network's name, or a topology file")
    const_link_weight: bool = option(False, "Make every link 1 km long")
    cores_per_link: int = option(3, "Cores of a link", at_least=1, at_most=100)
    c_band: int = option(320, "Slots of a core", at_least=1, at_most=10_000)
    guard_slots: int = option(1, "Slots added to each block", at_least=0, at_most=100)
    k_paths: int = option(4, "Candidate paths", at_least=1, at_most=200)
    path_ordering: str | None = option(None, "With hops, paths are ranked by hops and not by km")
    mod_assumption: str = option("DEFAULT", "The part of the modulation file to use")
    mod_assumption_path: str | None = option(None, "The modulation file")
    holding_time: float = option(0.2, "Mean holding time", at_least=1e-6, at_most=1e9)
    erlang_start: float = option(300.0, "First load, for each core", at_least=1e-6, at_most=1e9)
    erlang_stop: float | None = option(None, "Last load", at_least=0, at_most=1e9)
    erlang_step: float | None = option(None, "From one load to the next", at_least=0)
    num_requests: int = option(500, "Requests in an episode", at_least=1, at_most=2**31 - 1)
    max_iters: int = option(4, "Episodes in a run", at_least=1, at_most=2**31 - 1)
    reward: float = option(1.0, "For a request that is served")
    penalty: float = option(-10.0, "For one that is blocked")
    obs_space: str = option("obs_3", "obs_1 to obs_8")
    use_unified_env: bool = option(False, "Choose UnifiedSimEnv, and not the deprecated SimEnv")
    render_mode: str | None = option(None, "With rgb_array, the environment draws its spectrum")

    is_training: bool = option(True, "With False, simulate the heuristic and train nothing")
    path_algorithm: str = option("dqn", "The algorithm that chooses paths")
    hyperparams_path: str | None = option(None, "The YAML file of hyperparameters")
    n_trials: int = option(1, "Runs at each load", at_least=1, at_most=MAX_RUNS)
    seed: int | None = option(None, "The first trial's seed", at_least=0)
    run_id: str | None = option(None, "The start of the default directory's name")
    gamma: float | None = option(None, "Discount", at_least=0, at_most=1)
    alpha_start: float | None = option(None, "First learning rate", at_least=0)
    alpha_end: float | None = option(None, "Last learning rate", at_least=0)
    alpha_update: str | None = option(None, "linear_decay or exp_decay")
    epsilon_start: float | None = option(
        None, "First chance of a random action; for ppo and a2c, entropy weight", at_least=0
    )
    epsilon_end: float | None = option(None, "The last one", at_least=0)
    epsilon_update: str | None = option(None, "linear_decay or exp_decay")
    decay_rate: float | None = option(None, "exp_decay's factor for an episode", at_least=0)
    path_levels: int = option(1, "With 2, Q-learning sees which paths are congested", at_least=1)
    cong_cutoff: float = option(0.9, "Where congestion starts", at_least=0, at_most=1)
    conf_param: float | None = option(None, "The UCB bandit's confidence", at_least=0)
    optimize_hyperparameters: bool = option(False, "Search with Optuna")
    optuna_trials: int = option(1, "Trials of a search", at_least=1, at_most=100_000)


RATES = "request_distribution"
DEFAULTS: dict[str, Any] = dataclasses.asdict(Modelled()) | {
    RATES: {"25": 0.1, "50": 0.1, "100": 0.5, "200": 0.2, "400": 0.1}
}
# Each key gives whichever of its settings the algorithm has.
SETTINGS = {
    "gamma": ("gamma",),
    "alpha_start": ("lr",),
    "epsilon_start": ("epsilon_start", "ent_coef"),
    "epsilon_end": ("epsilon_end",),
    "conf_param": ("confidence",),
}

_SNR = "noise and crosstalk block no request"
_SLICING = "a request is never sliced"
_GROOMING = "requests are neither groomed nor served in part"
_FIRST_FIT = "core and slots are chosen by first fit"
_BANDS = "only the C band has slots"
_FAILURES = "links never fail, and paths have no protection"
_MODELS = "training starts from nothing, and no stored model takes part"
_OUTPUT = "a run writes its own log, and no such data"
# For each: what happens instead, and the values that agree with that besides None, False and 0.
_UNMODELLED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("snr_type", "snr_recheck", "egn_model", "xt_noise"), (_SNR,)),
    "max_segments": (_SLICING, 1),
    "dynamic_lps": (_SLICING,),
    **dict.fromkeys(("is_grooming_enabled", "can_partially_serve"), (_GROOMING,)),
    **dict.fromkeys(
        ("allocation_method", "core_algorithm", "spectrum_algorithm"), (_FIRST_FIT, "first_fit")
    ),
    **dict.fromkeys(("l_band", "s_band", "e_band", "o_band", "spectrum_priority"), (_BANDS,)),
    **dict.fromkeys(("failure_type", "protection_enabled"), (_FAILURES,)),
    **dict.fromkeys(("path_model", "core_model", "spectrum_model", "deploy_model"), (_MODELS,)),
    **dict.fromkeys(
        ("save_snapshots", "save_start_end_slots", "output_train_data", "log_offline_dataset"),
        (_OUTPUT,),
    ),
    **dict.fromkeys(
        ("export_csv", "transponder_usage_per_node", "fragmentation_metrics"), (_OUTPUT, [])
    ),
    "route_method": ("the candidates are the k shortest paths", "k_shortest_path"),
    "policy_type": ("path_algorithm chooses the paths",),
    "algorithm": ("path_algorithm names the algorithm",),
    "alpha": ("alpha_start is the learning rate",),
    "optimize": ("optimize_hyperparameters starts a search",),
    "agent_type": ("path_algorithm chooses the paths", "rl"),
    "fixed_grid": ("the grid is flexible",),
    "multi_fiber": ("a link has one fibre",),
    "pre_calc_mod_selection": ("the modulation table chooses each format",),
    "dynamic_reward": ("a request earns reward or penalty",),
    "blocking_type_ci": ("a run always lasts max_iters episodes",),
    "feature_extractor": ("there is no graph network, and an MLP reads the observation", "mlp"),
}
# These shape only what is unmodelled, or FUSION's own processes and console.
WITHOUT_EFFECT = """
    bw_per_slot is_only_core_node filter_mods precompute_paths super_channel_space core_beta
    xt_type beta theta input_power phi bi_directional requested_xt recheck_adjacent_cores
    recheck_crossband gnn_type layers emb_dim heads ml_training ml_model train_file_path test_size
    device thread_erlangs thread_num snapshot_step print_step save_step verbose_logging log_level
    file_type frag_calc_step dataset_output_path epsilon_mix fallback_policy policy_name model_path
    protection_switchover_ms restoration_latency_ms failure_window_size
    revert_to_primary disjointness_type geo_center_node geo_hop_radius t_fail_arrival_index
    t_repair_after_arrivals failed_link_src failed_link_dst csv_output_path callback date sim_start
""".split()  # noqa: SIM905 (a list would take fifty lines)

KNOWN = (*DEFAULTS, *_UNMODELLED, *WITHOUT_EFFECT)
_KINDS = field_types(Modelled)


def is_native(key: str) -> bool:
    """Whether it is one of this library's own settings, such as `algo.lr`."""
    section, dot, _ = key.partition(".")
    return bool(dot) and section in SECTIONS


def typed(key: str, value: Any) -> Any:
    """`value`, which may be text, as a script would expect it. A modelled one is checked."""
    if key in _KINDS:
        return checked(Modelled, key, value, key)
    if key == RATES:
        rates = parse_literal(value, key) if isinstance(value, str) else value
        if not isinstance(rates, dict):
            raise UsageError(f'{key} is a dict like {{"100": 1.0}}, but is {value!r:.60}.')
        rate_distribution(rates, key)
        return dict(rates)
    if is_native(key):
        return value
    value = _guessed(value, key) if isinstance(value, str) else value
    # FUSION's versions differ in their keys, so only a near miss of one that counts is refused.
    if key not in KNOWN and (match := _near_miss(key)) in DEFAULTS:
        raise UsageError(f"There is no key {key:.60}. Did you mean {match}?")
    return value


@functools.lru_cache(MAX_OTHER_KEYS)  # Every section of a config asks again.
def _near_miss(key: str) -> str | None:
    return closest(key, KNOWN, cutoff=0.85)


def departure(key: str, value: Any) -> str | None:
    """What happens instead, if `value` asks for something that is not modelled."""
    if key in DEFAULTS or key in WITHOUT_EFFECT or is_native(key):
        return None
    if key not in _UNMODELLED:
        return "this key is unknown, and has no effect"
    instead, *agreeing = _UNMODELLED[key]
    if not isinstance(value, PLAIN):
        return str(instead)
    value = value.lower() if isinstance(value, str) else value
    return None if value in (None, False, "", *agreeing) else str(instead)


def _guessed(text: str, key: str) -> Any:
    try:
        if text.startswith(("{", "[")):
            return parse_literal(text, key)
        return SWITCHES.get(text.lower(), guess(text, key))
    except UsageError:  # Nothing reads it, so it may stay text.
        return text
