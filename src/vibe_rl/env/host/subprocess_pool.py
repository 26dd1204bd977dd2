"""A pool with one process for each environment. Each runs a `LocalPool`, so the two agree."""

import contextlib
import multiprocessing
import pickle
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import gymnasium
import numpy as np

from vibe_rl.env.host.pools import LocalPool, PoolStep
from vibe_rl.env.host.reader import Reader
from vibe_rl.errors import ProcessError, UsageError
from vibe_rl.spaces.extras import Shapes
from vibe_rl.spaces.layout import each_array
from vibe_rl.workers import become_worker, end_workers, how_it_ended

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_CLOSE = 30.0  # An environment may have a recording to finish.


class SubprocessPool:
    def __init__(
        self, factory: Callable[[], gymnasium.Env], count: int, reader: Reader, extras: Shapes
    ) -> None:
        import cloudpickle

        self.num_envs, self.reader, self.extras = count, reader, extras
        try:
            recipe = cloudpickle.dumps((factory, reader, extras))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"The environment's factory cannot be sent to another process: {error}. Build "
                "what it holds inside it, or unset runner.subprocess_envs."
            ) from None
        context = multiprocessing.get_context("spawn")  # A fork of JAX's threads deadlocks.
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        self._busy = False
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                with theirs:
                    process = context.Process(target=_serve, args=[theirs], daemon=True)
                    process.start()
                self._pipes.append(ours)
                self._processes.append(process)
            self._ask("open", [recipe] * count)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: list[int]) -> Any:
        return _joined(self._ask("reset", [[seed] for seed in seeds]))

    def step(self, actions: np.ndarray) -> PoolStep:
        steps = self._ask("step", [actions[i : i + 1] for i in range(self.num_envs)])
        obs, next_obs, reward, terminated, truncated, endings, _, extras = zip(*steps, strict=True)
        ended = {index: own[0] for index, own in enumerate(endings) if own}
        seen = _joined(obs)
        return PoolStep(
            seen,
            _joined(next_obs) if ended else seen,
            np.concatenate(reward),
            np.concatenate(terminated),
            np.concatenate(truncated),
            ended,
            extras=[own[0] for own in extras] if self.extras else None,
        )

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()  # A worker that is listening then closes its environment.
        end_workers(self._processes, _SECONDS_BETWEEN_LOOKS if self._busy else _SECONDS_TO_CLOSE)

    def _ask(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        self._busy = True
        for pipe, argument in zip(self._pipes, arguments, strict=True):
            with contextlib.suppress(OSError):  # Reading will say what became of the worker.
                pipe.send((method, argument))
        answers = [self._answer(index, method) for index in range(self.num_envs)]
        self._busy = False
        return answers

    def _answer(self, index: int, method: str) -> Any:
        pipe = self._pipes[index]
        try:
            # A simulator that a worker started may hold the pipe open after the worker's death.
            while not wait([pipe], _SECONDS_BETWEEN_LOOKS):
                for other, process in enumerate(self._processes):
                    if not process.is_alive():
                        raise self._died(other, method)
            answer, failure = pipe.recv()
        except (EOFError, OSError):
            raise self._died(index, method) from None
        if failure is None:
            return answer
        raise _rebuilt(index, *failure)

    def _died(self, index: int, method: str) -> ProcessError:
        process = self._processes[index]
        words = f"Environment worker {index} (process {process.pid}) {how_it_ended(process)}"
        if method != "open":
            return ProcessError(f"{words} in {method}.")
        return ProcessError(
            f"{words} as it started. In a script, train under `if __name__ == '__main__':`."
        )


def _joined(batches: Sequence[Any]) -> Any:
    return each_array(lambda *rows: np.concatenate(rows), *batches)


def _serve(pipe: Connection) -> None:
    become_worker()
    pool = None
    try:
        while True:
            try:
                method, argument = pipe.recv()
            except (EOFError, OSError):
                return
            answer = failure = None
            try:
                if method == "open":
                    factory, reader, extras = pickle.loads(argument)
                    pool = LocalPool([factory()], reader)
                    pool.extras = extras
                else:
                    answer = getattr(pool, method)(argument)
            except Exception as error:
                failure = _pickled(error), traceback.format_exc()
            with contextlib.suppress(OSError):
                pipe.send((answer, failure))
    finally:
        if pool is not None:
            pool.close()


def _pickled(error: Exception) -> bytes:
    try:
        return pickle.dumps(error)
    except Exception:
        return b""


def _rebuilt(index: int, pickled: bytes, trace: str) -> Exception:
    """A worker's exception, with its traceback as the cause."""
    remote = RuntimeError(f"In environment worker {index}:\n{trace}")
    try:
        error = pickle.loads(pickled)
    except Exception:  # Its class takes other arguments than it keeps, or cannot be found here.
        return remote
    error.__cause__ = remote
    return error
