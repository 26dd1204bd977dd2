"""Values that are recorded by name, and written together to the console and to files."""

from vibe_rl.sb3.common.logger.formats import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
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
    "make_output_format",
]
