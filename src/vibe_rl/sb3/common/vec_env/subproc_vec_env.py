"""Environments in a process each. Every worker serves a `DummyVecEnv` of one."""

import logging
import math
import multiprocessing
import multiprocessing.util
import pickle
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from vibe_rl.errors import ProcessError, UsageError
from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)
from vibe_rl.sb3.common.vec_env.batches import joined
from vibe_rl.sb3.common.vec_env.dummy_vec_env import DummyVecEnv, checked_factories
from vibe_rl.workers import become_worker, end_workers, how_it_ended

__all__ = ["SubprocVecEnv"]

log = logging.getLogger("vibe_rl")

_SECONDS_TO_CLOSE = 10
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_WARN = 60


class SubprocVecEnv(VecEnv):
    """The processes are spawned, so a script needs `if __name__ == "__main__":`.

    A worker that dies raises `ProcessError`. So does one that takes more than `timeout` seconds
    to answer, and it is then killed. With None, a worker may take any time.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gymnasium.Env]],
        start_method: str | None = None,
        *,
        timeout: float | None = 1800,
    ) -> None:
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise UsageError(f"timeout must be seconds above 0, or None, not {timeout!r:.40}.")
        self.timeout = timeout
        if start_method not in (None, "spawn"):
            warnings.warn(
                f'start_method={start_method!r} is replaced by "spawn", '
                "as a fork of JAX's threads deadlocks.",
                stacklevel=2,
            )
        payloads = [cloudpickle.dumps(build) for build in checked_factories(env_fns)]
        context = multiprocessing.get_context("spawn")
        self.processes: list[Any] = []
        self._pipes: list[Any] = []
        self._owing: set[int] = set()  # Workers whose answer has not been read.
        self.closed = False
        # Workers ignore the SIGTERM with which Python would end them, if a script never closes.
        parts = self.processes, self._pipes
        self._end = multiprocessing.util.Finalize(self, _end, parts, exitpriority=0)
        try:
            for _ in payloads:
                parent_end, worker_end = context.Pipe()
                process = context.Process(target=_serve, args=[worker_end], daemon=True)
                process.start()
                worker_end.close()
                self.processes.append(process)
                self._pipes.append(parent_end)
            for index, payload in enumerate(payloads):
                self._post(index, payload)
            spaces = self._answers(range(len(payloads)), starting=True)[0]
            super().__init__(len(payloads), *spaces)
        except BaseException:
            self.close()
            raise

    def reset(self) -> VecEnvObs:
        for index in range(self.num_envs):
            self._send(index, "restart", self._seeds[index], self._options[index])
        self._reset_seeds()
        self._reset_options()
        batches, infos = zip(*self._answers(range(self.num_envs)), strict=True)
        self.reset_infos = list(infos)
        return joined(batches)

    def step_async(self, actions: np.ndarray) -> None:
        self._check_count(actions, "actions")
        for index in range(self.num_envs):
            self._send(index, "advance", actions[index])

    def step_wait(self) -> VecEnvStepReturn:
        answers = self._answers(range(self.num_envs))
        batches, rewards, dones, infos, starts = zip(*answers, strict=True)
        for index, start in enumerate(starts):
            if start is not None:
                self.reset_infos[index] = start
        return joined(batches), joined(rewards), joined(dones), list(infos)

    def close(self) -> None:
        self.closed = True
        self._end()

    def has_attr(self, attr_name: str) -> bool:
        return all(self._ask(None, "has_attr", attr_name))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [value for (value,) in self._ask(indices, "get_attr", attr_name)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._ask(indices, "set_attr", attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [value for (value,) in self._ask(indices, "call", method_name, args, kwargs)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [value for (value,) in self._ask(indices, "env_is_wrapped", wrapper_class)]

    def _ask(self, indices: VecEnvIndices, method: str, *args: Any) -> list[Any]:
        chosen = [range(self.num_envs)[index] for index in self._get_indices(indices)]
        distinct = list(dict.fromkeys(chosen))
        for index in distinct:
            self._send(index, method, *args)
        answers = dict(zip(distinct, self._answers(distinct), strict=True))
        return [answers[index] for index in chosen]

    def _send(self, index: int, method: str, *args: Any) -> None:
        if self.closed:
            raise UsageError("This SubprocVecEnv is closed. Build a new one.")
        message = cloudpickle.dumps((method, args))
        if index in self._owing:  # An error or Ctrl-C left it unread, and it is stale now.
            self._receive(index, [index])
        self._post(index, message)

    def _post(self, index: int, message: bytes) -> None:
        with suppress(OSError):  # A dead worker is reported when its answer is due.
            self._pipes[index].send_bytes(message)
        self._owing.add(index)

    def _answers(self, indices: Sequence[int], starting: bool = False) -> list[Any]:
        answers = []
        for index in indices:
            if index not in self._owing:
                raise UsageError("No step is under way. Call step_async just before step_wait.")
            answer, error = pickle.loads(self._receive(index, indices, starting))
            if error is not None:
                raise error
            answers.append(answer)
        return answers

    def _receive(self, index: int, awaited: Iterable[int], starting: bool = False) -> bytes:
        pipe, began, warned = self._pipes[index], time.monotonic(), False
        try:
            while not pipe.poll(_SECONDS_BETWEEN_LOOKS):
                # A simulator that a worker started may hold the pipe open after the worker's death.
                for other in awaited:
                    if not self.processes[other].is_alive():
                        raise self._died(other, starting)
                waited = time.monotonic() - began
                if waited > (self.timeout or math.inf):
                    end_workers([self.processes[index]], 0)
                    raise ProcessError(
                        f"{self._name(index)} gave no answer in {self.timeout:g} seconds, and was "
                        "killed. If it is only slow, raise SubprocVecEnv's timeout."
                    )
                if waited > _SECONDS_TO_WARN and not warned:
                    warned = True
                    log.warning("%s has not answered for %d seconds.", self._name(index), waited)
            message = pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._died(index, starting) from None
        except KeyboardInterrupt as stop:
            stop.add_note(f"{self._name(index)} had yet to answer.")
            raise
        self._owing.remove(index)
        return message

    def _name(self, index: int) -> str:
        return f"The process of environment {index}"

    def _died(self, index: int, starting: bool) -> ProcessError:
        hint = ' Does the script start it under `if __name__ == "__main__":`?' * starting
        ending = how_it_ended(self.processes[index])
        return ProcessError(f"{self._name(index)} has died: it {ending}.{hint}")


def _end(processes: list[Any], pipes: list[Any]) -> None:
    for pipe in pipes:
        pipe.close()  # A worker takes this as the order to close its environment.
    end_workers(processes, _SECONDS_TO_CLOSE)


class _Served(DummyVecEnv):
    """Joins the calls that belong together, so that each costs one exchange."""

    def restart(self, seed: int | None, options: dict[str, Any]) -> tuple[Any, ...]:
        self._seeds, self._options = [seed], [options]
        return self.reset(), self.reset_infos[0]

    def advance(self, action: Any) -> tuple[Any, ...]:
        self.actions = [action]  # type: ignore[assignment]
        batch, rewards, dones, (info,) = self.step_wait()
        return batch, rewards, dones, info, self.reset_infos[0] if dones[0] else None

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self.env_method(name, *args, **kwargs)


def _serve(pipe: Any) -> None:
    become_worker()
    env = None
    with suppress(EOFError, OSError):
        while True:
            payload = pipe.recv_bytes()
            try:
                if env is None:
                    env = _Served([pickle.loads(payload)])
                    answer = env.observation_space, env.action_space
                else:
                    method, args = pickle.loads(payload)
                    answer = getattr(env, method)(*args)
                message = cloudpickle.dumps((answer, None))
            except Exception as error:
                message = _failure(error)
            pipe.send_bytes(message)
    if env is not None:
        env.close()


def _failure(error: Exception) -> bytes:
    """The exception with its traceback as a note, since pickling drops the traceback."""
    trace = f"In the environment's process:\n{''.join(traceback.format_exception(error))}"
    try:
        error.add_note(trace)
        message = cloudpickle.dumps((None, error))
        pickle.loads(message)  # One with its own constructor may fail only here.
    except Exception:
        return pickle.dumps((None, RuntimeError(trace)))
    return message
