import gzip
import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from safetensors.numpy import load_file

from runs import command, timeless_rows
from vibe_rl.cli import main
from vibe_rl.run_dir import RunDir, find_runs

ROOT = Path(__file__).parents[2]
USER_FILE = """
import gymnasium
import numpy as np


class Guess(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(3, start=1)
    action_space = gymnasium.spaces.Discrete(3, start=1)

    def __init__(self, fail=False):
        self.fail = fail

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret = int(self.np_random.integers(1, 4))
        return self.secret, {}

    def step(self, action):
        if self.fail:
            raise ValueError("my own fault")
        return self.secret, float(action == self.secret), True, False, {}


print("a greeting on import")
gymnasium.register("Guess-v0", Guess)
"""


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train", "Name a preset"),
        ("train cartpole_pop", "Did you mean cartpole_ppo?"),
        ("train ppo", "--env-id"),
        ("train ppo --env-id CartPol-v1", "CartPole-v1"),
        ("train ppo --env-id nowhere:Thing-v0", "nowhere"),
        ("train ppo --env-id Blackjack-v1 --algo.obs_keys 3", "Choose from 0, 1, 2"),
        ("train q_learning --env-id CartPole-v1", "A table needs finite bounds"),
        ("train pixelgridworld_ppo --algo.cnn_channels 1e6,1e6", "GiB of memory"),
        ("train cartpole_ppo --encoder nowhere:Net", "nowhere"),
        ("train cartpole_ppo --encoder json:loads.x", "has no loads.x"),
        ("train cartpole_ppo --algo.lr nan", "algo.lr must be a finite number, but is 'nan'"),
        ("train cartpole_ppo --algo.gamma 1.5", "algo.gamma must be at least 0 and at most 1"),
        ("train cartpole_ppo --algo.gama 0.5", "Did you mean algo.gamma?"),
        ("train cartpole_ppo --lr 0.5", "--algo.lr"),
        ("train cartpole_ppo --runner.total_timesteps 10", "less than one batch. Raise it to 256"),
        ("train cartpole_dqn --runner.total_timesteps 10", "less than one batch"),
        ("train cartpole_ppo --runner.total_timesteps 0", "total_timesteps must be at least 1"),
        ("train cartpole_ppo --algo.n_minibatches 999", "holds only 256 steps"),
        ("train cartpole_ppo --runner.num_envs 3", "algo.num_envs is 8 and runner.num_envs is 3"),
        ("train cartpole_ppo --algo.hidden_sizes 1e9,1e9", "GiB of memory"),
        ("train cartpole_ppo --env-kwargs gravty=1", "gravity"),
        ("train cartpole_ppo --runner.resume", "--run-dir"),
        ("train cartpole_ppo --runner.resume --runner.overwrite", "Choose one"),
        (
            "train dqn --env-id Pendulum-v1",
            "float32). Use ppo, a2c, sac, tqc, crossq, td3 or ddpg.",
        ),
        ("train sac --env-id gymnasium:CartPole-v1", "Use ppo, a2c, dqn, qrdqn, pqn, q_learning"),
        ("train cartpole_dqn --runner.buffer_size 1e12", "runner.buffer_size 1,000,000,000,000"),
        ("train cartpole_dqn --runner.buffer_size 10", "cannot hold one batch"),
        ("train --config absent.json", "absent.json"),
        ("resume absent", "not a run directory"),
        ("eval absent", "no run or policy file"),
        ("plot absent", "absent"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_leaves_nothing(args, message, capsys):
    assert main(args.split()) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert (out, err.count("\n"), list(Path().iterdir())) == ("", 1, [])
    assert len(err) < 300


def test_help_does_not_import_jax():
    program = "import sys, vibe_rl.cli as c; c.main(['--help']); assert 'jax' not in sys.modules"
    assert b"resume" in subprocess.check_output([sys.executable, "-c", program])


def test_a_command_dispatches_in_its_own_thread():
    program = (
        "import vibe_rl.cli as c; c.main(['list']); import jax\n"
        "assert jax.config.values['jax_cpu_enable_async_dispatch'] is False"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_a_file_that_the_users_module_leaves_open_is_written_at_the_exit():
    Path("noting.py").write_text(
        "notes = open('notes.txt', 'w')\ndef note(text): notes.write(text)\nnote('kept')"
    )
    words = ["-m", "vibe_rl", "plot", "--help", "--import", "noting"]
    subprocess.run([sys.executable, *words], capture_output=True, check=True)
    assert Path("notes.txt").read_text() == "kept"


def test_importing_the_library_changes_no_jax_setting():
    program = (
        "import jax, os; before = dict(jax.config.values), dict(os.environ)\n"
        "import vibe_rl; vibe_rl.train\n"
        "assert all(jax.config.values[k] == v for k, v in before[0].items())\n"
        "assert dict(os.environ) == before[1]"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_list_and_a_presets_help(capsys):
    assert main(["list"]) == 0
    assert {"pendulum_sac", "dqn", "GridWorld-v0"} < set(capsys.readouterr().out.split())
    with pytest.raises(SystemExit, match="0"):
        main(["train", "cartpole_ppo", "--help"])
    assert "--algo.gamma 0.98" in capsys.readouterr().out


@pytest.mark.slow
def test_the_scripts_train_and_plot_and_config_json_repeats_the_run(capsys, monkeypatch):
    words = [ROOT / "scripts/train.py", "cartpole_ppo", "--runner.total_timesteps", "5e3"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    (run,) = find_runs("runs", "cartpole_ppo")
    assert f"run:    {run}\nsteps:  4,864\n" in done.stdout
    assert "[vibe_rl] step 4864/4864 (100.0%)" in done.stderr
    assert run.latest_checkpoint.name == "step_4864"
    assert (run.artifacts / "reward_curve.png").read_bytes().startswith(b"\x89PNG")
    words = ["plot_rewards.py", "--experiment-name", "cartpole_ppo", "--output", "again.png"]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(ROOT / "scripts/plot_rewards.py"), run_name="__main__")
    assert Path("again.png").exists()

    assert main(["train", "--config", str(run.config_path), "--run-dir", "again"]) == 0
    assert timeless_rows("again") == timeless_rows(run)
    assert RunDir.at("again").load_config() == run.load_config()

    capsys.readouterr()
    assert main(["eval", str(run), "--json"]) == 0
    last = timeless_rows(run)[-1]
    assert json.loads(capsys.readouterr().out) == {
        "mean_return": last["eval_return"],
        "std_return": last["eval_return_std"],
        "mean_length": last["eval_length"],
        "episodes": 10,
    }
    assert main(["eval", str(run.policy_path), "--env-id", "gymnasium:CartPole-v1"]) == 0
    assert main(["eval", str(run), "--env-id", "Acrobot-v1"]) == 2
    assert main(["eval", str(run), "--episodes", "0"]) == 2
    assert "--episodes must be at least 1" in capsys.readouterr().err


@pytest.mark.slow
def test_an_environment_in_the_users_own_file(capsys, monkeypatch):
    def output(*args):
        """Each command imports the file anew, as a process of its own would."""
        try:
            assert main(list(args)) == 0
        finally:
            sys.modules.pop("my_env", None)
            gymnasium.registry.pop("Guess-v0", None)
        out, err = capsys.readouterr()
        assert "a greeting on import" in err
        return out

    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_env.py").write_text(USER_FILE)
    args = ["train", "ppo", "--env-id", "my_env:Guess-v0", "--runner.total_timesteps", "1e4"]
    args += ["--runner.eval_every", "0", "--runner.checkpoint_interval", "0", "--runner.no-plot"]
    assert output(*args, "--run-dir", "run").startswith("run:")
    scored = json.loads(output("eval", "run", "--episodes", "1e2", "--json"))
    assert (scored["mean_return"], scored["episodes"]) == (1, 100)

    failed = command(*args, "--env-kwargs", "fail=true")
    assert failed.returncode == 1
    assert 'my_env.py", line' in failed.stderr
    assert failed.stderr.endswith("ValueError: my own fault\n")


@pytest.mark.slow
def test_a_profile_has_three_chunks_and_changes_nothing():
    train = "train gridworld_q_learning --runner.total_timesteps 3000 --runner.no-plot --run-dir"
    assert main([*train.split(), "plain"]) == main([*train.split(), "traced", "--profile"]) == 0
    [trace] = Path("traced/logs/profile").glob("**/perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert (
        len({event["args"]["step_num"] for event in events if "step_num" in event.get("args", ())})
        == 3
    )
    plain, traced = (
        load_file(f"{run}/artifacts/policy.safetensors") for run in ("plain", "traced")
    )
    assert all((plain[name] == traced[name]).all() for name in plain)
