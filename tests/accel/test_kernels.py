"""Each fused kernel against plain JAX, on every instruction set that this machine has.

Most calls are not jitted, so each array is an allocation of its own, which a sanitiser can guard.
"""

import itertools
import logging
import os
import platform
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.random import threefry2x32_p

import vibe_rl
from runs import fit, leaf_bytes, runner
from toys import small
from vibe_rl.accel.kernels import library
from vibe_rl.accel.kernels.adam import apply_gradients
from vibe_rl.accel.kernels.threefry import fused_random_bits, threefry
from vibe_rl.algorithms import SAC, SACConfig
from vibe_rl.env import make
from vibe_rl.nn import MLP, Dense
from vibe_rl.nn.cnn import Conv
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.runner.fast_path import tuned
from vibe_rl.runner.plan import planned

BUILT = (sys.platform, platform.machine()) == ("linux", "x86_64") or library.available()
pytestmark = pytest.mark.skipif(not BUILT, reason="this platform has no kernels")

WIDTHS = [1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 64, 65, 100, 129, 257]
BATCHES = [1, 2, 3, 5, 7, 13, 64, 127, 128, 129, 300]
# These are large enough to be cut into parts, evenly or not. With AVX-512 the last is left whole.
LARGE = [(1000, [17, 130, 70, 3]), (256, [4, 256, 256, 1]), (4099, [5, 64, 64, 2])]
LARGE += [(101, [4, 64, 64, 2])]


@pytest.fixture(params=["portable", "AVX2", "AVX-512"])
def isa(request):
    assert "portable" in library.available(), "Install the package again, to build the kernels."
    if request.param not in library.available():
        pytest.skip(f"this machine lacks {request.param}")
    with library.instruction_set(request.param):
        yield request.param


def network(rng, sizes, activation="tanh", activate_output=False):
    layers = [
        Dense(rng.normal(0, n**-0.5, (n, m)).astype("f"), rng.normal(0, 0.3, m).astype("f"))
        for n, m in itertools.pairwise(sizes)
    ]
    return MLP(tuple(layers), activation, activate_output)


def case(seed):
    rng = np.random.default_rng(seed)
    rows, sizes = int(rng.choice(BATCHES)), rng.choice(WIDTHS, rng.integers(2, 6)).tolist()
    rows, sizes = LARGE[seed] if seed < len(LARGE) else (rows, sizes)
    mlp = network(rng, sizes, ["tanh", "relu"][seed % 2], seed % 3 == 2)
    return mlp, *(rng.normal(size=(rows, n)).astype("f") for n in (sizes[0], sizes[-1]))


def passes(mlp, x, gradient):
    y, backward = jax.vjp(MLP.__call__, mlp, x)
    return mlp(x), y, backward(gradient)


def plainly(function, *args):
    with vibe_rl.plain_jax():
        return jax.jit(function)(*args)


def assert_close(found, expected, tolerance=2e-5):
    """Relative to each array's largest entry. NaN and infinities must be in the same places."""
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        theirs = np.asarray(theirs)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)


@pytest.mark.parametrize("seed", range(16))
def test_values_and_gradients(isa, seed):
    assert_close(passes(*case(seed)), plainly(passes, *case(seed)))


@pytest.mark.parametrize(
    ("images", "kernel", "stride", "outputs"),
    [
        ((1, 3, 3, 1), 3, 1, 1),
        ((3, 7, 10, 5), 3, 1, 17),
        ((5, 19, 22, 3), 4, 2, 7),
        ((7, 84, 84, 4), 8, 4, 32),
        ((33, 9, 9, 64), 3, 1, 64),
    ],
)
def test_a_convolution(isa, images, kernel, stride, outputs):
    rng = np.random.default_rng(0)
    shapes = images, (kernel, kernel, images[3], outputs), outputs
    x, weight, bias = (rng.normal(size=shape).astype("f") for shape in shapes)

    def both_passes(conv, x):
        y, backward = jax.vjp(lambda conv, x: conv(x, relu=outputs < 32), conv, x)
        return conv(x), y, backward(jnp.cos(jnp.arange(y.size, dtype="f")).reshape(y.shape))

    args = Conv(weight, bias, stride), x
    assert "ffi_call" in str(jax.make_jaxpr(both_passes)(*args))
    assert_close(both_passes(*args), plainly(both_passes, *args))


def test_a_hand_worked_network(isa):
    first = Dense(jnp.array([[1.0, -1.0], [2.0, -2.0]]), jnp.array([0.5, 0.5]))
    mlp = MLP((first, Dense(jnp.array([[3.0], [7.0]]), jnp.array([-1.0]))), "relu")
    y, _, (by_weights, by_input) = passes(mlp, jnp.array([[1.0, 2.0]]), jnp.ones((1, 1)))
    assert y.tolist() == [[3 * 5.5 - 1]]
    assert by_input.tolist() == [[3, 6]]
    expected = [[[3, 0], [6, 0]], [3, 0], [[5.5], [0]], [1]]
    assert [x.tolist() for x in jax.tree.leaves(by_weights)] == expected


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("value", [0.0, 1e-30, 1e15, -1e30, np.inf, np.nan])
def test_zeros_huge_values_and_nan(isa, activation, value):
    rng = np.random.default_rng(0)
    mlp, x = network(rng, [5, 17, 33, 3], activation), rng.normal(size=(7, 5)).astype("f")
    x[2], x[5, 1] = value if np.isfinite(value) else np.nan, value
    args = mlp, x, rng.normal(size=(7, 3)).astype("f")
    found, expected = passes(*args), plainly(passes, *args)
    if activation == "tanh" and abs(value) > 1:
        # Our tanh stops 3e-7 short of 1, so the first weight's gradient is not exactly 0 times x.
        found, expected = (
            (*part[:2], part[2][0].layers[1:], part[2][1]) for part in (found, expected)
        )
    assert_close(found, expected)
    others = np.array([0, 1, 3, 4, 6])
    assert np.array_equal(found[0][others], mlp(x[others]))  # No row affects another's bits.


def test_a_network_of_zeros(isa):
    mlp, x, gradient = case(5)
    args = jax.tree.map(np.zeros_like, mlp), x, gradient
    assert_close(passes(*args), plainly(passes, *args))


@pytest.mark.parametrize("argument", [0, 1])
@pytest.mark.parametrize("seed", [0, 7])
def test_only_one_of_the_gradients(isa, argument, seed):
    grad = jax.grad(lambda mlp, x, gradient: jnp.vdot(mlp(x), gradient), argument)
    assert_close(grad(*case(seed)), plainly(grad, *case(seed)))


def test_a_gradient_of_a_gradient(isa):
    def penalty(mlp, x):
        return jnp.sum(jax.grad(lambda x: mlp(x).sum())(x) ** 2)

    args = case(4)[:2]
    assert_close(jax.jit(jax.grad(penalty))(*args), plainly(jax.grad(penalty), *args))


def steps(options, weights, gradients):
    optimizer = named_optimizer(lr=0.01, **options)
    state = optimizer.init(weights)
    for gradient in gradients:
        weights, state = apply_gradients(optimizer, gradient, state, weights)
    return weights, state


@pytest.mark.parametrize("sizes", [[3, 17, 1], [70, 1000, 3]], ids=["flat moments", "shared"])
@pytest.mark.parametrize(
    "options",
    [
        {"name": "adam"},
        {"name": "adam", "b1": 0.5},
        {"name": "adam", "max_grad_norm": 0.5, "eps": 1e-3, "weight_decay": 0.1},
        {"name": "adamw", "max_grad_norm": 1e4},
    ],
)
def test_adam(isa, sizes, options):
    rng = np.random.default_rng(1)
    weights, *gradients = (network(rng, sizes) for _ in range(3))
    for scale in (1.0, 0.0, 1e15, np.nan):
        last = jax.tree.map(np.copy, gradients[0])
        last.layers[0].weight[1:] *= np.float32(scale)
        expected = plainly(lambda *args: steps(options, *args), weights, [*gradients, last])
        assert_close(steps(options, weights, [*gradients, last]), expected)


def test_adam_agrees_with_optax_and_its_count_stops_at_the_largest(isa):
    rng = np.random.default_rng(2)
    weights, gradient = network(rng, [3, 5]), network(rng, [3, 5])
    theirs = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(0.01))
    expected = optax.apply_updates(weights, theirs.update(gradient, theirs.init(weights))[0])
    found, state = steps({"name": "adam", "max_grad_norm": 0.5}, weights, [gradient])
    assert_close(found, expected)
    state = state._replace(count=jnp.int32(2**31 - 1))
    assert apply_gradients(named_optimizer("adam", 0.1), gradient, state, found)[1][0] == 2**31 - 1


@pytest.mark.parametrize("other", [[3, 4, 1], [3, 40, 1], [70, 1000, 3], [3, 1]])
def test_adam_refuses_the_state_of_another_network(other):
    rng, optimizer = np.random.default_rng(3), named_optimizer("adam", 0.1)
    weights, state = network(rng, [3, 17, 1]), optimizer.init(network(rng, other))
    with pytest.raises((TypeError, ValueError)):
        apply_gradients(optimizer, weights, state, weights)


def trained(mlp, x, gradient):
    by_weights = passes(mlp, x, gradient)[2][0]
    return by_weights, steps({"name": "adam", "max_grad_norm": 1.0}, mlp, [by_weights])


def test_under_vmap_each_member_gets_its_own_bits(isa):
    rng = np.random.default_rng(3)
    members = [(network(rng, [4, 9, 2]), *case(0)[1:]) for _ in range(3)]
    members = [(mlp, x[:6, :4], gradient[:6, :2]) for mlp, x, gradient in members]
    together = jax.jit(jax.vmap(trained))(*jax.tree.map(lambda *x: np.stack(x), *members))
    for index, member in enumerate(members):
        own = jax.tree.map(lambda x: x[index], together)  # noqa: B023
        assert leaf_bytes(own) == leaf_bytes(jax.jit(trained)(*member))


def test_the_number_of_threads_changes_no_bit():
    program = (
        "import hashlib, runpy, jax; from runs import leaf_bytes\n"
        f"tests = runpy.run_path({__file__!r})\n"
        "results = [jax.jit(tests['trained'])(*tests['case'](seed)) for seed in (0, 1, 2, 3) * 5]\n"
        "print(hashlib.sha256(b''.join(leaf_bytes(results))).hexdigest())"
    )

    def digest(threads):
        env = os.environ | {"PJRT_NPROC": threads, "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", program], env=env)

    assert digest("1") == digest("5")


class Doubled(Dense):
    def __call__(self, x):
        return 2 * super().__call__(x)


def test_anything_else_takes_plain_jax():
    mlp, x, _ = case(3)

    def is_fused(mlp, x):
        return "ffi_call" in str(jax.make_jaxpr(mlp.__call__)(x))

    assert is_fused(mlp, x)
    assert not is_fused(MLP(mlp.layers, "silu"), x)
    assert not is_fused(MLP(tuple(Doubled(*vars(one).values()) for one in mlp.layers), "tanh"), x)
    assert not is_fused(mlp, x.astype(jnp.bfloat16))
    assert not is_fused(mlp, x[:0])
    with vibe_rl.plain_jax():
        assert not is_fused(mlp, x)
    with pytest.raises((TypeError, ValueError)):  # A wrong shape never reaches native code.
        mlp(np.ones((2, 999), "f"))


@pytest.mark.parametrize(
    ("algo", "fields", "words"),
    [
        ({}, {}, "run in fused {} kernels."),
        ({"activation": "silu"}, {}, "plain JAX: only an MLP with tanh or relu is fused."),
        ({}, {"plain_jax": True}, "plain JAX: plain_jax is set."),
    ],
)
def test_the_log_names_the_path(algo, fields, words, caplog):
    caplog.set_level(logging.INFO, "vibe_rl")
    fit(make("CartPole-v1"), small("dqn", **algo), **fields)
    assert words.format(library.available()[-1]) in caplog.text


@pytest.mark.parametrize(("activation", "one_thread"), [("relu", True), ("silu", False)])
def test_a_large_critic_that_is_not_fused_keeps_the_threads(activation, one_thread):
    class Wide(SAC):
        def make_critic(self, key):
            return uniform_mlp([4, 2048, 2048, 1], activation, key=key)

    with planned(make("Pendulum-v1"), SACConfig(), runner(total_timesteps=1_000)) as plan:
        agent = Wide(plan.agent.config, plan.agent.task)
        shapes = jax.eval_shape(agent.init, jax.random.PRNGKey(0))
        options = tuned(agent, plan.placement, shapes)[1]
    assert ("xla_disable_hlo_passes" in options) == one_thread


def test_without_the_libraries_everything_runs_in_jax(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "HERE", tmp_path)
    monkeypatch.setattr(library, "available", library.available.__wrapped__)
    assert "has no fused kernels" in library.obstacle()
    assert_close(trained(*case(3))[0], plainly(trained, *case(3))[0])


@pytest.mark.parametrize(
    "shapes",
    [[()] * 4, [(), (), (17,), (17,)], [(3, 1), (3, 1), (1, 33), (1, 33)], [(), (), (0,), (0,)]],
)
def test_random_bits(isa, shapes):
    words = [
        np.random.default_rng(n).integers(2**32, size=x, dtype="u4") for n, x in enumerate(shapes)
    ]
    assert leaf_bytes(threefry(*words)) == leaf_bytes(threefry2x32_p.bind(*words))


def test_random_bits_have_the_published_answer(isa):
    words = np.array([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], "u4")  # From Random123.
    assert list(map(int, threefry(*words))) == [0xC4923A9C, 0x483DF7A0]


def test_only_programs_that_ask_get_the_kernel_for_random_bits():
    def compiled():
        draw = jax.jit(lambda key: jax.random.bits(jax.random.split(key)[1], (5, 7)))
        return "vibe_rl_threefry" in draw.lower(key).as_text(), draw(key).tolist()

    key = jax.random.PRNGKey(3)
    with fused_random_bits():
        fused, bits = compiled()
    assert fused
    assert compiled() == (False, bits)
    with vibe_rl.plain_jax(), fused_random_bits():
        assert compiled() == (False, bits)
