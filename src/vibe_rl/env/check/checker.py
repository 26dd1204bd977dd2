"""The course of a check: the spaces, random episodes, the time limit, and then the seeds."""

import contextlib
import copy
import itertools
import math
import time
from typing import Any

from gymnasium import spaces

from vibe_rl.env.check.gymnasium_subject import GymnasiumSubject
from vibe_rl.env.check.player import Masks, RandomActions
from vibe_rl.env.check.report import CannotContinue, Report, counted, described, shown
from vibe_rl.env.check.scales import Scales
from vibe_rl.env.check.seeds import SEED, Moment, check_seeds, snapshot
from vibe_rl.env.check.subject import Outcome, Subject
from vibe_rl.env.check.values import check_flags, check_observation, check_reward
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.errors import UsageError
from vibe_rl.spaces.actions import check_action_space
from vibe_rl.spaces.layout import ARRAY_SPACES, Layout, leaves

DEFAULT_STEPS = 2_000
DEFAULT_SECONDS = 5


def check_env(env: Any, params: Any, report: Report, steps: int | None = None) -> None:
    """Check what `vibe_rl.env.make` returned, for `steps` steps or else for the default budget.

    What the environment raises passes through, and `report` keeps what was found until then.
    """
    try:
        with contextlib.closing(subject_of(env, params, report)) as subject:
            report.facts["kind"] = subject.kind
            _check_spaces(subject, report)
            play = _Play(subject, report)
            play.run(steps or DEFAULT_STEPS, math.inf if steps else DEFAULT_SECONDS)
            _check_time_limit(subject, play, report)
            # The same Gymnasium instance shows a generator that only its constructor seeds.
            again = (
                subject if isinstance(env, GymnasiumFactory) else subject_of(env, params, report)
            )
            check_seeds(again, play.moments, report)
    except CannotContinue as fault:
        report.error("fatal", f"{fault} The check stops here.")


def subject_of(env: Any, params: Any, report: Report) -> Subject:
    if isinstance(env, GymnasiumFactory):
        return GymnasiumSubject(env, report)
    from vibe_rl.env.check.jax_subject import JaxSubject

    return JaxSubject(env, params, report)


def _check_spaces(subject: Subject, report: Report) -> None:
    found = {"observation": subject.observation_space, "action": subject.action_space}
    for name, space in found.items():
        if not isinstance(space, spaces.Space):
            raise CannotContinue(
                f"{name}_space is {described(space)}. Give a space from gymnasium.spaces."
            )
        report.facts[f"{name}s"] = " ".join(str(space).split())
    parts = []
    try:
        parts = leaves(subject.observation_space)
        Layout(subject.observation_space)
    except UsageError as error:
        # Training can leave out some parts, but not all of them.
        supported = {isinstance(part.space, ARRAY_SPACES) for part in parts}
        report.add("warning" if len(supported) == 2 else "error", "observations", str(error))
    try:
        check_action_space(subject.action_space)
    except UsageError as error:
        raise CannotContinue(str(error)) from None


class _Play:
    """Random episodes, checked as they go and recorded for a replay."""

    def __init__(self, subject: Subject, report: Report) -> None:
        self._subject, self._report = subject, report
        self.masks = Masks(subject, report)
        self._scales = Scales(subject.observation_space, report)
        self.moments: list[Moment] = []
        self.steps = self.ended = self.longest = 0
        self.truncated = False

    def run(self, steps: int, seconds: float) -> None:
        choose = RandomActions(self._subject.action_space)
        deadline = math.inf
        while True:
            mask, _ = self._call(f"episode {self.ended + 1}, reset", None)
            for length in itertools.count(1):
                mask, ended = self._call(f"episode {self.ended + 1}, step {length}", choose(mask))
                self.steps += 1
                self.longest = max(self.longest, length)
                self.ended += ended
                # The clock starts after the first step, which may have been compiling.
                deadline = min(deadline, time.monotonic() + seconds)
                if self.steps >= steps or time.monotonic() > deadline:
                    self._summarise()
                    return
                if ended:
                    break

    def _call(self, place: str, action: Any) -> tuple[Any, bool]:
        """Step, or reset if `action` is None. Gives the next mask and whether the episode ended."""
        subject, report = self._subject, self._report
        report.place = place
        outcome = self._outcome(action)
        check_observation(report, outcome.obs, subject.observation_space)
        check_reward(report, outcome.reward)
        self._scales.add(outcome)
        terminated, truncated = check_flags(report, outcome)
        self.truncated |= truncated
        ended = terminated or truncated
        mask = None if ended else self.masks.read(outcome, after_reset=action is None)
        self.moments.append(Moment(place, action, snapshot(outcome, mask)))
        return mask, ended

    def _outcome(self, action: Any) -> Outcome:
        if action is None:
            return self._subject.reset(None if self.moments else SEED)
        try:
            return self._subject.step(copy.deepcopy(action))  # It may change the action in place.
        except Exception as error:
            error.add_note(f"This was at {self._report.place}, with the action {shown(action)}.")
            raise

    def _summarise(self) -> None:
        self._scales.summarise()
        limit = self._subject.time_limit
        unstated = "not stated, but it truncates" if self.truncated else "none"
        self._report.facts |= {
            "masks": self.masks.source or "none",
            "time limit": counted(limit, "step") if limit else unstated,
            "played": f"{counted(self.steps, 'step')}; {counted(self.ended, 'episode')} ended",
        }


def _check_time_limit(subject: Subject, play: _Play, report: Report) -> None:
    report.place = ""
    limit, steps = subject.time_limit, counted(play.steps, "step")
    if limit and play.longest > limit:
        problem = f"An episode ran for {play.longest:,} steps, past its time limit of {limit:,}."
    elif limit or play.truncated:
        return
    elif play.ended:
        problem = "There is no time limit, so a policy that avoids the end would play for ever."
    else:
        problem = (
            f"There is no time limit, and no episode ended in {steps}, so training may never "
            "reset it or log a return. If episodes are just long, raise --steps."
        )
    report.add("warning", "time limit", f"{problem} {subject.limit_fix}")
