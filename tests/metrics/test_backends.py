"""TensorBoard and Weights & Biases, read back from the files that they write."""

import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from vibe_rl.errors import UsageError
from vibe_rl.metrics import (
    MetricsLogger,
    TensorBoardBackend,
    WandbBackend,
    read_metrics,
    resume_wandb,
)
from vibe_rl.run_dir import RunDir
from wandb_files import wandb_records, wandb_rows


def log(run, backend, losses):
    with MetricsLogger(run.log_path(), backends=[backend]) as logger:
        for step, loss in losses:
            logger.write({"step": step, "loss": loss, "note": "text", "gap": float("nan")})


def tensorboard_losses(run):
    """Read with both of TensorBoard's loaders, which purge by different rules."""
    scripts = event_accumulator.EventAccumulator(str(run.logs)).Reload()
    server = plugin_event_accumulator.EventAccumulator(str(run.logs)).Reload()
    assert sorted(scripts.Tags()["scalars"]) == ["loss", "wall_time"]
    losses = [(event.step, event.value) for event in scripts.Scalars("loss")]
    assert [event.step for event in server.Tensors("loss")] == [step for step, _ in losses]
    return losses


def test_tensorboard_drops_what_a_resume_repeats():
    run = RunDir("demo")
    log(run, TensorBoardBackend(log_dir=run.logs), [(1, 1.0), (2, 2.0), (3, 3.0)])
    assert tensorboard_losses(run) == [(1, 1), (2, 2), (3, 3)]
    log(run, TensorBoardBackend(run.logs, purge_step=2), [(2, 20.0), (3, 30.0)])
    assert tensorboard_losses(run) == [(1, 1), (2, 20), (3, 30)]
    log(run, TensorBoardBackend(run.logs, purge_step=3), [(2**33, 4.0)])
    assert tensorboard_losses(run) == [(1, 1), (2, 20), (2**33, 4)]


def test_tensorboard_has_each_row_before_the_close():
    run = RunDir("demo")
    with MetricsLogger(run.log_path(), backends=[TensorBoardBackend(run.logs)]) as logger:
        logger.write_rows([{"step": 5, "loss": 1}, {"loss": 2}])
        assert tensorboard_losses(run) == [(5, 1), (6, 2)]


def wandb_losses(files):
    (path,) = files.parent.glob("*.wandb")
    records = list(wandb_records(path))
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "step" for r in records)
    return path.name, [(row["step"], row["loss"]) for row in wandb_rows(path)]


def test_wandb_continues_the_same_run(monkeypatch, tmp_path, request):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    request.addfinalizer(wandb.teardown)
    run = RunDir("demo")
    # These statistics would probe the machine and its network, which a test has no use for.
    quiet = {"settings": wandb.Settings(x_disable_stats=True, x_disable_meta=True, silent=True)}
    first = WandbBackend(project="p", entity="team", config={"lr": 0.1}, run_dir=run.root, **quiet)
    before = Path(first.run.dir)
    log(run, first, [(10, 1.0), (20, 2.0)])
    name = f"run-{(run / 'wandb_id.txt').read_text().strip()}.wandb"
    assert wandb_losses(before) == (name, [(10, 1), (20, 2)])

    second = resume_wandb(run.root, project="p", **quiet)
    after = Path(second.run.dir)
    log(run, second, [(15, 3.0), (30, 4.0)])
    assert wandb_losses(after) == (name, [(15, 3), (30, 4)])
    assert wandb_losses(before) == (name, [(10, 1), (20, 2)])
    assert after.is_relative_to(run.root.absolute())


@pytest.mark.parametrize(
    ("backend", "module", "extra"),
    [(TensorBoardBackend, "tensorboardX.proto", "tensorboard"), (WandbBackend, "wandb", "wandb")],
)
def test_a_missing_package_gives_the_install_command(backend, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install '\.\[{extra}\]'"):
        backend("name")


class Flaky:
    def __init__(self, good_writes):
        self.good_writes, self.steps = good_writes, []

    def write(self, row):
        if len(self.steps) == self.good_writes:
            raise ConnectionError("no route")
        self.steps.append(row["step"])

    def close(self):
        raise ConnectionError("cannot finish")


def test_a_failing_backend_warns_once_and_logging_goes_on(caplog):
    early, late = Flaky(1), Flaky(9)
    with MetricsLogger("log.jsonl", backends=[early, late]) as logger:
        for step in range(4):
            logger.write({"step": step})
    logger.close()
    assert (early.steps, late.steps, len(read_metrics("log.jsonl"))) == ([0], [0, 1, 2, 3], 4)
    first, second = caplog.messages
    assert "no route" in first and "cannot finish" in second
