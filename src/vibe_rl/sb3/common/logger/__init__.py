"""Values that are recorded by name, and written together to the console and to files."""

from vibe_rl.sb3.common.logger.formats import (
    CSVOutputFormat,
    FormatUnsupportedError,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
    filter_excluded_keys,
)
from vibe_rl.sb3.common.logger.logger import (
    DEBUG,
    DISABLED,
    ERROR,
    INFO,
    WARN,
    Logger,
    configure,
    make_output_format,
)
from vibe_rl.sb3.common.logger.tensorboard import TensorBoardOutputFormat
from vibe_rl.sb3.common.logger.values import Figure, HParam, Image, Video

__all__ = [
    "DEBUG",
    "DISABLED",
    "ERROR",
    "INFO",
    "WARN",
    "CSVOutputFormat",
    "Figure",
    "FormatUnsupportedError",
    "HParam",
    "HumanOutputFormat",
    "Image",
    "JSONOutputFormat",
    "KVWriter",
    "Logger",
    "SeqWriter",
    "TensorBoardOutputFormat",
    "Video",
    "configure",
    "filter_excluded_keys",
    "make_output_format",
]
