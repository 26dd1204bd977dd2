"""A run that is stopped, by any means, continues as the same run."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import vibe_rl
from puzzles import Guess, JaxPuzzle, Recall
from runs import COMMAND, STORED, column, contents, leaf_bytes, runner, timeless_rows, train
from toys import ALGORITHMS, TABULAR, GymToy, JaxToy, Toy, small
from vibe_rl.checkpoint import list_steps, load_metadata
from vibe_rl.cli import main
from vibe_rl.configs import cli
from vibe_rl.env import make
from vibe_rl.errors import Interrupted, NonFiniteError, UsageError
from vibe_rl.files import exclusive
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir
from vibe_rl.runner import train_dqn
from vibe_rl.runner.io import outputs

PARENTS = ("seeds_v1", "search_v1", "fusion_v1")  # Each has a test of its own.
FIELDS = {"total_timesteps": 640, "eval_every": 160, "checkpoint_interval": 100, "log_interval": 90}


def config_of(algorithm):
    extra = {"normalize_reward": True} if algorithm == "ppo" else {"train_freq": 3}
    algo = small(algorithm, lr_schedule="linear", normalize_obs=True, **extra)
    return "Pendulum-v1" if algorithm == "sac" else "CartPole-v1", algo


def ending(run):
    run = RunDir.at(run)
    tensors = [leaf_bytes(vibe_rl.load_policy(p)._weights) for p in (run, run.best_policy_path)]
    return tensors, timeless_rows(run), run.best_checkpoint.name


def stop_after(monkeypatch, step, how):
    """Call `how` once, as soon as the rows up to `step` have been written."""
    write_rows = outputs.Outputs.write_rows

    def write_then_stop(self, rows):
        write_rows(self, rows)
        if rows[-1]["step"] >= step:
            monkeypatch.setattr(outputs.Outputs, "write_rows", write_rows)
            how()

    monkeypatch.setattr(outputs.Outputs, "write_rows", write_then_stop)


def crash():
    raise RuntimeError("crash")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference") / "run"
    train(*config_of("ppo"), folder, **FIELDS)
    return ending(folder)


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed") / "run"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="crash"):
        stop_after(patch, 450, crash)
        train(*config_of("ppo"), folder, **FIELDS)
    return folder


@pytest.fixture
def crashed(crashed_once):
    """A copy of a PPO run that died with rows written after its last checkpoint."""
    run = RunDir.at(shutil.copytree(crashed_once, "run", symlinks=True))
    assert timeless_rows(run)[-1]["step"] > list_steps(run.checkpoints)[-1] == 400
    return run


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.slow
def test_a_run_that_is_signalled_and_crashes_equals_one_left_alone(algorithm, monkeypatch):
    env_id, algo = config_of(algorithm)
    train(env_id, algo, "whole", num_envs=2, **FIELDS)
    stop_after(monkeypatch, 170, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match=r"SIGTERM.*vibe-rl resume 'cut short'"):
        train(env_id, algo, "cut short", num_envs=2, **FIELDS)
    stop_after(monkeypatch, 450, crash)
    with pytest.raises(RuntimeError, match="crash"):
        main(["resume", "cut short"])
    Path("cut short").rename("moved")
    assert main(["resume", "moved"]) == 0
    assert ending("moved") == ending("whole")


@pytest.mark.parametrize(
    ("env_id", "algo"),
    [
        ("CartPole-v1", small("pqn", normalize_obs=True)),
        ("BitFlip-v0", small("qrdqn", replay="hindsight", n_step=2)),
        ("Pendulum-v1", small("tqc", use_sde=True, train_freq=4)),
        ("Pendulum-v1", small("crossq", renorm_warmup_steps=350)),
        ("Pendulum-v1", small("td3", replay="prioritized", policy_delay=7)),
        ("Pendulum-v1", small("ddpg", action_noise="ou")),
        (
            "CartPole-v1",
            small("dqn", normalize_reward=True, train_freq_unit="episode", gradient_steps=-1),
        ),
        (
            "CartPole-v1",
            small(
                "ppo",
                recurrent=True,
                recurrent_cell="lstm",
                memory_size=4,
                optimizer="sgd",
                optimizer_momentum=0.5,
            ),
        ),
    ],
    ids=[
        *("pqn", "hindsight", "tqc with gsde", "crossq", "prioritized td3", "ddpg with ou noise"),
        *("dqn by episodes", "lstm with momentum"),
    ],
)
@pytest.mark.slow
def test_a_crashed_run_ends_as_its_seed_does_among_others(env_id, algo, monkeypatch):
    fields = FIELDS | {"num_envs": 2, "checkpoint_interval": 300, "eval_every": 0}
    stop_after(monkeypatch, 450, crash)
    with pytest.raises(RuntimeError, match="crash"):
        train(env_id, algo, "cut", seed=1, **fields)
    assert 0 < list_steps("cut/checkpoints")[-1] < 640
    assert main(["resume", "cut"]) == 0
    seeds = ["--runner.seed", "0", "--seeds", "2", "--workers", "1", "--run-dir", "seeds"]
    assert main(["train", "--config", "cut", *seeds]) == 0
    assert ending("cut") == ending("seeds/seed_1") != ending("seeds/seed_0")


TINY_CNN = {"cnn_channels": (2,), "cnn_features": 4}


@pytest.mark.parametrize(
    ("puzzle", "algo"),
    [
        (Recall(), small("ppo", recurrent=True, memory_size=4)),
        (Guess("nested", masks="obs"), small("a2c", normalize_obs=True, normalize_reward=True)),
        (
            Guess("channels last", masks="method"),
            small("qrdqn", n_step=2, train_freq=8, **TINY_CNN),
        ),
        *((Guess("discrete"), small(name)) for name in TABULAR),
    ],
    ids=["recurrent ppo", "a2c", "qrdqn", *TABULAR],
)
@pytest.mark.slow
def test_memory_masks_frames_and_tables_resume_exactly(puzzle, algo, monkeypatch):
    fields = FIELDS | {"num_envs": 2, "checkpoint_interval": 300, "eval_every": 0}
    train(JaxPuzzle(puzzle), algo, "whole", **fields)
    stop_after(monkeypatch, 450, crash)
    with pytest.raises(RuntimeError, match="crash"):
        train(JaxPuzzle(puzzle), algo, "cut", **fields)
    assert 0 < list_steps("cut/checkpoints")[-1] < 640
    train(JaxPuzzle(puzzle), algo, "cut", resume=True, **fields)
    assert ending("cut") == ending("whole")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.slow
def test_sigkill_at_random_moments(algorithm):
    env_id = config_of(algorithm)[0]
    flags = f"{algorithm} --env-id {env_id} --algo.hidden_sizes 8 --runner.no-plot".split()
    flags += ["--runner.total_timesteps", "2e4" if algorithm == "ppo" else "2e3"]
    assert main(["train", *flags, "--run-dir", "whole"]) == 0
    rng, args = random.Random(0), ["train", *flags, "--run-dir", "killed"]
    for kill in range(3):
        before = list_steps("killed/checkpoints")
        with subprocess.Popen([*COMMAND, *args], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (
                list_steps("killed/checkpoints") != before
                if kill
                else Path("killed/config.json").exists()
            ):
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        args = ["resume", "killed"]
    assert main(args) == 0
    assert ending("killed") == ending("whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_to_the_whole_group_saves_and_prints_the_command(number):
    args = "train ppo --env-id gymnasium:CartPole-v1 --run-dir run --runner.total_timesteps 1e9"
    args += " --runner.subprocess_envs --algo.num_envs 2 --runner.eval_episodes 1"
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*COMMAND, *args.split()], **options) as process:
        assert "Training for" in process.stderr.readline()
        os.killpg(process.pid, number)
        message = process.stderr.read()
    assert process.returncode == 128 + number
    assert message.endswith("Continue with: vibe-rl resume run\n")
    assert "Traceback" not in message
    (step,) = list_steps("run/checkpoints")
    flags = ["--runner.total_timesteps", str(step + 512), "--runner.no-subprocess_envs"]
    assert main(["resume", "run", *flags]) == 0
    assert timeless_rows("run")[-1]["step"] == step + 512


@pytest.mark.skipif(os.environ["JAX_PLATFORMS"] != "cpu", reason="The limit stops GPU compilers")
def test_a_full_disk(crashed, reference):
    size = crashed.log_path().stat().st_size + 200
    program = (
        "import resource, sys; from vibe_rl.cli import main\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))\n"
        "sys.exit(main(['resume', 'run']))"
    )
    # Under the limit, writing to the shared caches would tear their entries.
    env = os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e9"}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Could not write" in done.stderr
    assert "continue with: vibe-rl resume run" in done.stderr
    assert "Traceback" not in done.stderr
    assert main(["resume", "run"]) == 0
    assert ending(crashed) == reference


@pytest.mark.parametrize("workers", ["--seeds 2 --workers 2", "--runner.subprocess_envs"])
def test_no_room_for_the_memory_that_workers_share(workers):
    args = f"train q_learning --env-id FrozenLake-v1 --runner.num_envs 2 {workers}".split()
    program = (
        "import resource, sys; from vibe_rl.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n"  # Less than one page.
        f"sys.exit(main({args}))"
    )
    env = os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e9"}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "error: Could not share memory with worker processes: File too large." in done.stderr
    assert "Traceback" not in done.stderr


def test_a_damaged_checkpoint_is_passed_over_and_kept(crashed, reference, capsys):
    largest = max(contents(crashed.latest_checkpoint), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    assert main(["resume", "run"]) == 0
    assert "Falling back to step" in capsys.readouterr().err
    assert (crashed.checkpoints / "damaged_step_400").is_dir()
    assert ending(crashed) == reference


def test_with_every_checkpoint_damaged_nothing_changes(crashed, capsys):
    for _, path in crashed.list_checkpoints():
        (path / "checkpoint.json").write_text("{")
    before = contents(crashed)
    assert main(["resume", "run"]) == 2
    assert "No checkpoint can be read" in capsys.readouterr().err
    assert contents(crashed) == before


def test_a_torn_last_line(crashed, reference, capsys):
    with crashed.log_path().open("a") as log:
        log.write('{"step": 46')
    assert main(["resume", "run"]) == 0
    assert "Dropped the log's rows after step 400" in capsys.readouterr().err
    assert ending(crashed) == reference


def test_a_run_without_a_checkpoint_starts_again(crashed, reference, capsys):
    shutil.rmtree(crashed.checkpoints)
    assert main(["resume", "run", "--algo.lr", "0.5"]) == 2
    assert main(["resume", "run"]) == 0
    assert "starts again from step 0" in capsys.readouterr().err
    assert ending(crashed) == reference


def test_refusals_lose_nothing(crashed, reference, capsys):
    def refused(message, *args):
        before = contents(crashed)
        assert main(list(args) or ["resume", "run"]) == 2
        assert message in capsys.readouterr().err
        assert contents(crashed) == before

    def edited(path, old, new, message):
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        refused(message)
        path.write_text(text)

    with exclusive(crashed):
        refused("Another process is using run")
    refused("algo.lr was 0.00025 and is now 0.1", "resume", "run", "--algo.lr", "0.1")
    refused("already taken 400 steps", "resume", "run", "--runner.total_timesteps", "100")
    refused("already holds a run", "train", "cartpole_ppo", "--run-dir", "run")
    edited(crashed.config_path, '"seed": 0', '"seed": 1', "runner.seed was 0 and is now 1")
    edited(crashed.config_path, '"format_version": 1', '"format_version": 2', "Upgrade vibe-rl")
    assert main(["resume", "run"]) == 0
    assert ending(crashed) == reference


def test_a_newer_checkpoint_is_refused_and_not_taken_for_damage(crashed, capsys):
    path = crashed.latest_checkpoint / "checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    before = contents(crashed)
    assert main(["resume", "run"]) == 2
    assert "Upgrade vibe-rl" in capsys.readouterr().err
    assert contents(crashed) == before


def test_a_finished_run_is_not_trained_again(crashed, reference, capsys):
    assert main(["resume", "run"]) == main(["resume", "run"]) == 0
    for _, path in crashed.list_checkpoints():
        shutil.rmtree(path)
    assert main(["resume", "run"]) == 2
    assert "holds no checkpoint" in capsys.readouterr().err
    assert timeless_rows(crashed) == reference[1]


def test_overwrite_spares_the_users_files(crashed):
    notes = [folder / "notes.txt" for folder in (crashed.root, crashed.checkpoints, crashed.logs)]
    for path in notes:
        path.write_text("mine")
    result = train("CartPole-v1", small("dqn"), overwrite=True)
    assert [path.read_text() for path in notes] == ["mine"] * 3
    assert list_steps(crashed.checkpoints) == [96] == [result.metrics[-1]["step"]]
    assert crashed.load_config()["runner"]["overwrite"] is False


def test_a_nan_leaves_the_last_good_checkpoint():
    with pytest.raises(NonFiniteError, match=r"step 70, .* last good checkpoint is step 64"):
        train(JaxToy(Toy(length=99, nan_reward_at=70)), small("ppo"), checkpoint_interval=32)
    result = train(JaxToy(Toy(length=99)), small("ppo"), resume=True)
    assert result.metrics[-1]["eval_return"] == 99


def test_extending_with_constant_schedules_equals_a_longer_run():
    def dqn(**fields):
        return train_dqn(
            *make("CartPole-v1"), dqn_config=small("dqn"), runner_config=runner(**fields)
        )

    dqn(checkpoint_dir="saved")
    with pytest.raises(FileExistsError):
        dqn(checkpoint_dir="saved")
    with pytest.raises(UsageError, match="checkpoint_dir"):
        dqn(resume=True)
    longer = dqn(checkpoint_dir="saved", resume=True, total_timesteps=400)
    assert longer.metrics_log[0]["step"] > 96
    assert leaf_bytes(longer.agent_state) == leaf_bytes(dqn(total_timesteps=400).agent_state)


def test_retention_and_the_best_policy():
    class Fading(GymToy):
        """Evaluations score 1, 3, 2, 2, 2 and so on."""

        resets = 0

        def reset(self, **options):
            self.resets += options.get("seed") is not None
            self.toy = Toy(length=1, reward={1: 1, 2: 3}.get(self.resets, 2))
            return super().reset(**options)

    fields = {"eval_every": 32, "eval_episodes": 1, "checkpoint_interval": 16, "keep_period": 100}
    result = train(
        lambda: Fading(Toy()), small("ppo"), total_timesteps=256, max_checkpoints=2, **fields
    )
    run = result.run_dir
    assert list_steps(run.checkpoints) == [64, 112, 208, 240, 256]
    assert run.best_checkpoint.name == str((run / "checkpoints/best").readlink()) == "step_64"
    at_64 = train(lambda: Fading(Toy()), small("ppo"), "short", total_timesteps=64).policy
    best = vibe_rl.load_policy(run.best_policy_path)
    assert leaf_bytes(best._weights) == leaf_bytes(at_64._weights)


def test_gymnasium_environments_restart_with_new_seeds(caplog):
    seeds = []

    class Noting(GymToy):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    caplog.set_level("INFO", "vibe_rl")
    env, algo = Noting(Toy(length=40)), small("ppo", normalize_reward=True)
    train(env, algo)
    first_seeds = set(seeds)
    seeds.clear()
    result = train(env, algo, resume=True, total_timesteps=192)
    assert caplog.text.count("count as truncated") == 1
    assert set(seeds) - first_seeds
    assert [row["step"] for row in result.metrics if "episode_length" in row] == [40, 80, 136, 176]
    assert set(column(result.metrics, "episode_return")) == {40}
    assert load_metadata("run/checkpoints")["position"]["iteration"] == 12


@pytest.mark.slow
def test_runs_stored_by_earlier_versions_resume_and_evaluate(capsys):
    stored = sorted(path for path in STORED.glob("*/") if path.name not in PARENTS)
    assert len(stored) >= 3
    for source in stored:
        run = RunDir.at(shutil.copytree(source, source.name, symlinks=True))
        last = timeless_rows(run)[-1]
        expected = json.loads((run / "actions.json").read_text())
        actions = vibe_rl.load_policy(run)(expected["obs"]).ravel().tolist()
        assert actions == pytest.approx(expected["actions"], rel=1e-2, abs=1e-4)
        assert main(["resume", str(run), "--runner.total_timesteps", str(2 * last["step"])]) == 0
        assert f"Resuming at step {last['step']}" in capsys.readouterr().err
        assert last in timeless_rows(run)[:-1]


def test_stored_seeds_compare_and_grow(capsys):
    shutil.copytree(STORED / "seeds_v1", "seeds", symlinks=True)
    assert main(["compare", "seeds", "--json", "--no-plot"]) == 0
    (group,) = json.loads(capsys.readouterr().out)["groups"]
    assert [(run["seed"], run["value"]) for run in group["scores"]] == [(3, 0.99), (4, 0.99)]
    assert main(["resume", "seeds", "--seeds", "3", "--runner.total_timesteps", "192"]) == 0
    assert [read_metrics(f"seeds/seed_{n}")[-1]["step"] for n in (3, 4, 5)] == [192] * 3
    for name in ("seed_3", "seed_4"):
        assert read_metrics(STORED / "seeds_v1" / name)[-1] in read_metrics(f"seeds/{name}")


def test_a_stored_search_continues_its_open_trial(capsys):
    search = shutil.copytree(STORED / "search_v1", Path("search"), symlinks=True)
    assert cli(["--config", "search/best.yaml"]).algo.lr == 0.1
    ended, begun = contents(search / "trials/trial_0"), read_metrics("search/trials/trial_1/seed_0")
    assert main(["resume", "search"]) == 0
    assert "trials: 2 complete" in capsys.readouterr().out
    assert contents(search / "trials/trial_0") == ended
    rows = read_metrics("search/trials/trial_1/seed_0")
    assert rows[: len(begun)] == begun and rows[-1]["step"] == 96
    assert len(list(search.glob("test/*/seed_1/artifacts/policy.safetensors"))) == 1


def test_checkpoints_in_a_place_of_the_users_choice(monkeypatch, capsys):
    for name, place in (("inside", "inside/saved"), ("outside", "scratch")):
        stop_after(monkeypatch, 64, lambda: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(Interrupted):
            train("CartPole-v1", small("dqn"), name, checkpoint_dir=place, checkpoint_interval=32)
    Path("inside").rename("moved")
    assert main(["resume", "moved"]) == 0
    assert "Resuming at step 64" in capsys.readouterr().err
    assert cli(["--config", "moved/config.json"]).runner.checkpoint_dir is None

    Path("scratch").rename("unmounted")
    before = contents("outside")
    assert main(["resume", "outside"]) == 2
    assert "holds no checkpoint" in capsys.readouterr().err
    assert contents("outside") == before


def test_repeating_the_call_with_a_larger_budget_extends_a_preset():
    def call(budget, **options):
        settings = {"total_timesteps": budget, "resume": True, "plot": False, "warmup_steps": 0}
        overrides = {"algo.hidden_sizes": 8, "runner": settings}
        return vibe_rl.train(
            "dqn", env=JaxToy(Toy()), overrides=overrides, run_dir="run", **options
        )

    call(200, eval_env=JaxToy(Toy()))
    with pytest.raises(UsageError, match="eval_env"):
        call(400)
    longer = call(400, eval_env=JaxToy(Toy()))
    assert longer.steps == 400
    assert longer.run_dir.load_config()["algo"]["epsilon_decay_steps"] == 40


def test_a_signal_in_the_last_chunk_finishes_the_run_and_still_stops_the_caller(monkeypatch):
    stop_after(monkeypatch, 96, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Interrupted, match="after the run had finished"):
        train("CartPole-v1", small("dqn"))
    assert RunDir.at("run").policy_path.exists()


def test_overwrite_refuses_to_replace_what_another_program_wrote(capsys):
    for path in (Path("a/config.json"), Path("b/checkpoints/step_7/model.json")):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
        assert (
            main(["train", "cartpole_ppo", "--run-dir", path.parts[0], "--runner.overwrite"]) == 2
        )
        assert "Move it" in capsys.readouterr().err
        assert path.read_text() == "{}"
