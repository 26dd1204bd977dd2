"""A pool that is shared out among processes. Each runs a `LocalPool`, so the two agree."""

import contextlib
import itertools
import multiprocessing
import pickle
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

import gymnasium
import jax
import numpy as np

from vibe_rl.env.host.channel import Channel, channel_pair
from vibe_rl.env.host.play import OpenEpisodes, Played, Player, side_by_side
from vibe_rl.env.host.pools import LocalPool, PoolStep, built
from vibe_rl.env.host.reader import Reader
from vibe_rl.errors import ProcessError, UsageError
from vibe_rl.spaces.extras import Shapes
from vibe_rl.spaces.layout import each_array
from vibe_rl.spaces.nested_actions import rows_of
from vibe_rl.types import PyTree
from vibe_rl.workers import become_worker, end_workers, how_it_ended

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_CLOSE = 30.0  # An environment may have a recording to finish.
_ROLLOUT_BYTES = 2**17  # Of shared memory for each environment, beyond two observations.


class WorkerPool:
    """Each of `processes` owns a share of the environments.

    With `local`, which builds so many environments here, this process is the first of them.
    """

    def __init__(
        self,
        factory: Callable[[], gymnasium.Env],
        count: int,
        reader: Reader,
        extras: Shapes,
        processes: int,
        local: Callable[[int], LocalPool] | None = None,
    ) -> None:
        self.num_envs, self.reader, self.extras = count, reader, extras
        recipe = _portable((factory, reader, extras))
        edges = [count * number // processes for number in range(processes + 1)]
        self._shares = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._local: _Share | None = None
        self._player: Player | None = None
        self._channels: list[Channel] = []
        self._processes: list[Any] = []
        self._busy = True
        context = multiprocessing.get_context("spawn")  # A fork of JAX's threads deadlocks.
        room = _ROLLOUT_BYTES + sum(x.nbytes for x in jax.tree.leaves(reader.blank(2)))
        try:
            for envs in self._shares[local is not None :]:
                ours, theirs = channel_pair(room * (envs.stop - envs.start))
                with theirs.pipe:
                    process = context.Process(target=_serve, args=[theirs], daemon=True)
                    process.start()
                self._channels.append(ours)
                self._processes.append(process)
            if local is not None:  # While the workers start.
                self._local = _Share(self._shares[0], local(self._shares[0].stop), extras)
            self._ask("open", [(envs, recipe) for envs in self._shares], here=False)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: list[int]) -> Any:
        return _joined(self._ask("reset", [(seeds[envs],) for envs in self._shares]))

    def step(self, actions: Any) -> PoolStep:
        steps = self._ask("step", [(rows_of(actions, envs),) for envs in self._shares])
        obs, next_obs, reward, terminated, truncated, endings, _, extras, lost, *_ = zip(
            *steps, strict=True
        )
        pairs = zip(self._shares, endings, strict=True)
        ended = {envs.start + index: info for envs, own in pairs for index, info in own.items()}
        seen, lives = _joined(obs), zip(self._shares, lost, strict=True)
        return PoolStep(
            seen,
            _joined(next_obs) if ended else seen,
            np.concatenate(reward),
            np.concatenate(terminated),
            np.concatenate(truncated),
            ended,
            extras=list(itertools.chain(*extras)) if self.extras else None,
            lives_lost=[envs.start + index for envs, own in lives for index in own],
        )

    def play(
        self, player: Player, episodes: OpenEpisodes, weights: PyTree, noise: PyTree
    ) -> Played:
        """A whole rollout, with one message to each worker and one back."""
        if player is not self._player:
            self._ask("employ", [(_portable(player),)] * len(self._shares))
            self._player = player
        arguments = [(episodes.of(envs), weights, noise) for envs in self._shares]
        return side_by_side(self._ask("play", arguments))

    def close(self) -> None:
        for channel in self._channels:
            channel.pipe.close()  # A worker that is listening then closes its environments.
        end_workers(self._processes, _SECONDS_BETWEEN_LOOKS if self._busy else _SECONDS_TO_CLOSE)
        if self._local is not None:
            self._local.pool.close()

    def _ask(self, method: str, arguments: Sequence[Any], *, here: bool = True) -> list[Any]:
        self._busy, local = True, self._local
        for channel, theirs in zip(self._channels, arguments[local is not None :], strict=True):
            with contextlib.suppress(OSError):  # Reading will say what became of the worker.
                channel.send((method, theirs))
        answers = [getattr(local, method)(*arguments[0])] if local and here else []
        answers += [self._answer(index, method) for index in range(len(self._channels))]
        self._busy = False
        return answers

    def _answer(self, index: int, method: str) -> Any:
        channel = self._channels[index]
        try:
            # A simulator that a worker started may hold the pipe open after the worker's death.
            while not wait([channel.pipe], _SECONDS_BETWEEN_LOOKS):
                for other, process in enumerate(self._processes):
                    if not process.is_alive():
                        raise self._died(other, method)
            answer, failure = channel.receive()
        except (EOFError, OSError):
            raise self._died(index, method) from None
        if failure is None:
            return answer
        raise _rebuilt(index, *failure)

    def _died(self, index: int, method: str) -> ProcessError:
        process = self._processes[index]
        words = f"Environment worker {index} (process {process.pid}) {how_it_ended(process)}"
        if method != "open":
            return ProcessError(f"{words} in {'reset' if method == 'reset' else 'step'}.")
        return ProcessError(
            f"{words} as it started. In a script, train under `if __name__ == '__main__':`."
        )


class _Share:
    """The environments of one process, and what the pool may ask of them."""

    _player: Player

    def __init__(self, envs: slice, pool: LocalPool, extras: Shapes) -> None:
        self._envs, self.pool, pool.extras = envs, pool, extras
        self.reset, self.step = pool.reset, pool.step

    def employ(self, player: bytes) -> None:
        self._player = pickle.loads(player)

    def play(self, *args: Any) -> Played:
        return self._player(self.pool, self._envs, *args)


def _portable(thing: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(thing)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"The environment's factory cannot be sent to another process: {error}. Build what "
            "it holds inside it, or unset runner.subprocess_envs and runner.env_processes."
        ) from None


def _joined(batches: Sequence[Any]) -> Any:
    return each_array(lambda *rows: np.concatenate(rows), *batches)


def _serve(channel: Channel) -> None:
    become_worker()
    share = None
    try:
        while True:
            try:
                method, arguments = channel.receive()
            except (EOFError, OSError):
                return
            answer = failure = None
            try:
                if method == "open":
                    envs, (factory, reader, extras) = arguments[0], pickle.loads(arguments[1])
                    pool = LocalPool(built(factory, envs.stop - envs.start), reader)
                    share = _Share(envs, pool, extras)
                else:
                    answer = getattr(share, method)(*arguments)
            except Exception as error:
                failure = _pickled(error), traceback.format_exc()
            with contextlib.suppress(OSError):
                channel.send((answer, failure))
    finally:
        if share is not None:
            share.pool.close()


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
