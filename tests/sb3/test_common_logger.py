"""The logger's formats, read back from what they write."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.logger import Figure, HParam, Image, Video, configure
from vibe_rl.sb3.common.logger.logger import logger_for


def events(folder):
    return EventAccumulator(folder).Reload()


def scalars(folder, tag):
    return [(event.step, event.value) for event in events(folder).Scalars(tag)]


def test_each_format_gets_what_is_not_excluded_from_it(capsys):
    logger = configure("logs", ["stdout", "log", "csv", "json", "tensorboard"])
    logger.record("train/loss", np.float32(0.5))
    logger.record("note", 'a, "b"\nc', exclude=("stdout", "json"))
    logger.dump(1)
    for value in (1, 2, None, 6):
        logger.record_mean("train/loss", value)
    logger.record("late", float("nan"), exclude="tensorboard")
    logger.record("picture", Image(np.zeros((2, 2)), "HW"))
    logger.dump(2)

    assert not logger.name_to_value
    shown = capsys.readouterr().out
    assert shown == Path("logs/log.txt").read_text()
    assert "| train/  |     |\n|    loss | 0.5 |" in shown and "note" not in shown
    with Path("logs/progress.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["train/loss", "note", "late"], ["0.5", 'a, "b"\nc', ""], ["3.0", "", "nan"]]
    lines = Path("logs/progress.json").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"train/loss": 0.5}, {"train/loss": 3, "late": None}]
    assert scalars("logs", "train/loss") == [(1, 0.5), (2, 3)]
    assert events("logs").Tags()["scalars"] == ["train/loss"]


def test_tensorboard_shows_pictures_text_and_hyperparameters():
    from matplotlib import pyplot

    logger = logger_for(0, "board", "PPO")
    frames = np.linspace(0, 1, 2 * 3 * 3 * 4 * 5).reshape(2, 3, 3, 4, 5)
    logger.record("video", Video(frames, fps=10))
    logger.record("image", Image(np.zeros((4, 5, 3), np.uint8), "HWC"))
    logger.record("figure", Figure(pyplot.figure(figsize=(1, 1)), close=True))
    logger.record("spread", np.array([1, 2, np.nan]))
    logger.record("settings", HParam({"rate": np.float32(0.5), "kind": "PPO"}, {"score": 0}))
    logger.dump(3)
    writer = logger.output_formats[0].writer
    writer.add_text("direct", "words", 4)
    writer.add_scalar("score", 7, 4)
    writer.flush()

    found = events("board/PPO_1")
    assert sorted(found.Tags()["images"]) == ["figure", "image", "video"]
    clip = PIL.Image.open(io.BytesIO(found.Images("video")[0].encoded_image_string))
    assert (clip.n_frames, clip.size) == (3, (5, 8))
    assert found.Histograms("spread")[0].histogram_value.num == 2
    assert found.Tensors("direct/text_summary")[0].tensor_proto.string_val == [b"words"]
    assert b"rate" in found.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert scalars("board/PPO_1", "score") == [(4, 7)]
    assert len(list(Path("board/PPO_1").iterdir())) == 1


def test_runs_are_numbered_and_a_continued_one_keeps_its_folder(capsys):
    for step, reset in enumerate([True, True, False]):
        logger = logger_for(0, "board", "a[1]/PPO", reset)
        logger.record("x", step)
        logger.dump(step)
        logger.close()
    logger.record("x", 3)
    logger.dump(3)
    assert scalars("board/a[1]/PPO_1", "x") == [(0, 0)]
    assert scalars("board/a[1]/PPO_2", "x") == [(1, 1), (2, 2), (3, 3)]
    assert capsys.readouterr().out == ""


def test_a_logger_without_files_makes_no_folder(capsys):
    logger = logger_for(1)
    logger.debug("hidden")
    logger.info("shown", 1)
    logger.dump()
    assert logger.get_dir() is None and capsys.readouterr().out == "shown 1\n"


def test_an_unknown_format_is_refused_before_any_file_is_made():
    with pytest.raises(UsageError, match="Did you mean tensorboard"):
        configure("logs", ["csv", "tensorbord"])
    assert not Path("logs").exists()


def test_a_tensorboardx_that_lacks_the_patched_name_is_refused(monkeypatch):
    monkeypatch.setattr("tensorboardX.SummaryWriter", lambda *_, **__: object())
    output = logger_for(0, "board", "PPO").output_formats[0]
    with pytest.raises(UsageError, match=r"tensorboardX has no SummaryWriter\._get_file_writer"):
        output.writer.add_text("direct", "words", 4)
