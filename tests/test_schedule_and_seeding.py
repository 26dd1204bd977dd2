import jax
import numpy as np
import pytest

from vibe_rl.errors import UsageError
from vibe_rl.schedule import linear_schedule
from vibe_rl.seeding import Stream, fold_in, make_rng, split_key, split_keys, stream_seeds


def test_linear_schedule_inside_jit():
    schedule = jax.jit(linear_schedule(start=1.0, end=0.2, steps=1000))
    values = [float(schedule(step)) for step in (-5, 0, 250, 1000, 5000)]
    assert values == pytest.approx([1.0, 1.0, 0.8, 0.2, 0.2])


def test_schedules_of_no_steps_and_of_very_many():
    assert linear_schedule(1.0, 0.5, 0)(0) == 0.5
    assert linear_schedule(0.0, 1.0, 2**34)(2**33) == 0.5
    with pytest.raises(UsageError, match="steps"):
        linear_schedule(1.0, 0.0, -1)


def test_keys_differ():
    rng = make_rng(42)
    assert np.array_equal(rng, jax.random.PRNGKey(42))
    carried, used = split_key(rng)
    three = split_keys(carried, n=2)
    keys = [rng, carried, used, *three, fold_in(used, 1), make_rng(42 + 2**32)]
    assert len({tuple(key.tolist()) for key in keys}) == 8
    with pytest.raises(UsageError, match="seed"):
        make_rng(-1)


def test_neighbouring_runs_share_no_environment_seed():
    groups = [
        stream_seeds(seed, stream, 8, iteration=iteration)
        for seed in (0, 1, 2**32)
        for stream in (Stream.RESET, Stream.EVALUATE)
        for iteration in (0, 1)
    ]
    assert len({seed for group in groups for seed in group}) == 96
