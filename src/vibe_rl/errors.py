"""The exceptions that the library raises on purpose."""

__all__ = [
    "Interrupted",
    "NonFiniteError",
    "ProcessError",
    "RunExistsError",
    "StorageError",
    "UsageError",
]


class UsageError(ValueError):
    """A mistake in what the user asked for. The message names the cause and the fix."""


class StorageError(OSError):
    """A file of a run could not be written, as on a full disk. Earlier files are intact."""


class NonFiniteError(FloatingPointError):
    """Training met a NaN or an infinity. The message names the step and the source."""


class ProcessError(RuntimeError):
    """Another process of the same run has failed, or cannot be reached."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on SIGINT or SIGTERM, after saving a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
        """The signal that stopped it. A command exits with 128 plus this."""


class RunExistsError(UsageError, FileExistsError):
    """A new run was asked for where there already is one."""
