"""Settings that every test shares."""

import importlib.metadata
import logging
import os
import signal

import pytest
from hypothesis import settings

os.environ.update(
    JAX_PLATFORMS=os.environ.get("JAX_PLATFORMS", "cpu"),
    MPLBACKEND="Agg",
    ORT_DISABLE_TELEMETRY="1",
    SDL_AUDIODRIVER="dummy",
    SDL_VIDEODRIVER="dummy",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_STATS="true",
)

# Compiling takes most of the suite's time, and its runs are too short to repay optimising.
_FLAGS = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later versions abort on this one.
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Subprocesses import JAX many times.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def jax_settings(tmp_path_factory):
    """Refuse silent broadcasting, and let tests and their subprocesses share compiled code."""
    import jax

    cache = str(tmp_path_factory.getbasetemp().parent / "jax-cache")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell's background job starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory, so that no test writes into the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def plain_logger(monkeypatch):
    """Keep `setup_logging`, called here or by another test, from hiding records from caplog."""
    logger = logging.getLogger("vibe_rl")
    level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    logger.setLevel(logging.NOTSET)
    yield
    logger.setLevel(level)


@pytest.fixture
def registry():
    """Forget the algorithms that a test registers."""
    from vibe_rl.algorithms.registry import ALGORITHMS

    before = dict(ALGORITHMS)
    yield ALGORITHMS
    ALGORITHMS.clear()
    ALGORITHMS.update(before)
