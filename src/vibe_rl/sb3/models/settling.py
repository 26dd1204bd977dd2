"""Turns a model's current arguments and environment into the session that it trains in."""

import abc
import logging
from typing import Any, ClassVar

from vibe_rl.configs.lasting import approximated, lasting_settings
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS, Translation
from vibe_rl.configs.zoo.sb3_names import translate
from vibe_rl.errors import UsageError
from vibe_rl.policy.policy import parts_of
from vibe_rl.runner.space_checks import check_same_spaces
from vibe_rl.sb3.common.vec_env.vec_normalize import unobserved
from vibe_rl.sb3.learning.backlog import Backlog
from vibe_rl.sb3.learning.bridge import Bridge
from vibe_rl.sb3.learning.normalization import normalization_for, wishes
from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.learning.statistics_link import StatisticsLink
from vibe_rl.sb3.models.parameters import WithParameters
from vibe_rl.sb3.policies.base import (
    BasePolicy,
    CnnPolicy,
    MlpPolicy,
    MultiInputPolicy,
)

log = logging.getLogger("vibe_rl")


class Settling(WithParameters):
    # Whether the model learns to guess masks, since its scripts pass none to `predict`.
    learns_masks: ClassVar[bool] = True
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        kind.__name__: kind for kind in (MlpPolicy, CnnPolicy, MultiInputPolicy)
    }
    # Whether the model was begun by a version that only approximated some arguments.
    _approximates = False
    _link: StatisticsLink | None = None

    learning_rate: Any
    seed: int | None

    policy_class: type[BasePolicy]
    _seed: int
    _settled_settings: dict[str, Any]  # What the arguments last came to.
    _wishes: list[Any] | None  # And those of any VecNormalize.
    _given_notices: set[str]
    _normalization: dict[str, Any] | None  # The first environment decides.
    _policy: tuple[Any, BasePolicy] | None

    @abc.abstractmethod
    def set_env(self, env: Any, force_reset: bool = True) -> None: ...

    @abc.abstractmethod
    def set_random_seed(self, seed: int | None = None) -> None: ...

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SB3_DEFAULTS[self.algorithm]}

    def _translation(self, n_envs: int, **replaced: Any) -> Translation:
        firsts = {name: self._now(name, 1.0) for name in self.tunable}
        return translate(
            self.algorithm,
            self._arguments() | firsts | replaced,
            n_envs=n_envs,
            total_timesteps=1,
            policy=self.policy_class.__name__,
        )

    def _check_arguments(self) -> None:
        self._translation(self._session.bridge.num_envs if self._session else 1)

    def _settled(self, rollout_steps: int | None = None) -> Session:
        if self.env is None:
            raise UsageError("The model has no environment. Pass env to load, or call set_env.")
        if self._assigned and self.seed not in (None, self._seed):
            self.set_random_seed(self.seed)
        if self._session is None or self._session.bridge.envs is not self.env:
            self.set_env(self.env)  # The script has assigned `model.env`.
        if self._assigned or wishes(self.env) != self._wishes:
            self._settle(rollout_steps)
        self._follow_wrapper()
        return self._session

    def _settle(self, rollout_steps: int | None) -> None:
        """Floats reach the compiled code as they are. Any other change takes a new session."""
        held = {} if rollout_steps is None else {"n_steps": rollout_steps}
        translation = self._translation(self.env.num_envs, **held)
        normalization, unmet = normalization_for(self, self.env, self._normalization)
        unmet = [notice for notice in unmet if notice not in self._given_notices]
        if unmet and self._learning and wishes(self.env) != self._wishes:
            raise UsageError(f"A callback has changed the VecNormalize. {' '.join(unmet)}")
        for notice in [notice for _, notice in translation.notices] + unmet:
            self._warn_once(notice)
        settings = translation.settings | normalization | self._own_settings()
        if self._approximates:
            settings |= self._as_approximated(settings)
        settings["runner.seed"] = self._seed
        old, session = self._settled_settings, self._session
        moved = {name: x for name, x in settings.items() if x != old.get(name)}
        if session and "algo.log_std_init" in moved:
            raise UsageError("log_std_init is only the first deviation. Build a new model.")
        floats = all(type(x) is type(old.get(name)) is float for name, x in moved.items())
        if session and session.bridge.envs is self.env and floats and old.keys() == settings.keys():
            self._adjust({name.removeprefix("algo."): x for name, x in moved.items()})
        else:
            self._open(settings)
        self._settled_settings, self._normalization = settings, normalization
        self._wishes = wishes(self.env)
        self._assigned = rollout_steps not in (None, getattr(self, "n_steps", None))

    def _follow_wrapper(self) -> None:
        wrapper, link = self.get_vec_normalize_env(), self._link
        if link and link.session is self._session and wrapper and wrapper._linked() is link:
            link.push()
        else:
            self._link = wrapper and StatisticsLink(self._session, wrapper)

    def _adjust(self, floats: dict[str, float]) -> None:
        self._session.floats |= floats

    def _open(self, settings: dict[str, Any]) -> None:
        old = self._session
        bridge = old.bridge if old and old.bridge.envs is self.env else Bridge(self.env)
        with unobserved(self.env), bridge.probed():
            session = Session(self.algorithm, settings, bridge)
        if self._session is not None or self._policy is not None:
            trained = parts_of(self.policy).agent.task
            check_same_spaces(trained, session.plan.agent.task, "env", "the model")  # type: ignore[arg-type]
            self._carry_into(session)
        elif self.policy_class.__name__.startswith("Cnn") and not session.reads_images:
            raise UsageError(  # It has no hidden layers, so it would be linear.
                f"CnnPolicy needs an image, but the observation is {self.env.observation_space}. "
                "Use MlpPolicy, or make the image uint8 from 0 to 255."
            )
        self._session, self._stored = session, {}

    def _own_settings(self) -> dict[str, Any]:
        """A model keeps the maths that it began with, whichever version saved it."""
        guesses = self.learns_masks
        if self._session or self._policy:
            agent = self._session.plan.agent if self._session else parts_of(self.policy).agent
            if (begun := vars(agent.config))["conventions"] == "native":
                return lasting_settings(begun)
            guesses = begun.get("learn_masks", False)
        return {"algo.learn_masks": True} if guesses else {}

    def _as_approximated(self, settings: dict[str, Any]) -> dict[str, Any]:
        asked = {key.removeprefix("algo."): value for key, value in settings.items()}
        kept = approximated(vars(parts_of(self.policy).agent.config), asked)
        if unmet := [
            key for key in kept if settings.get(key, kept[key]) != kept[key] != "adaptive"
        ]:
            self._warn_once(f"This model keeps the {', '.join(unmet)} that it was saved with.")
        return kept

    def _warn_once(self, notice: str) -> None:
        if notice not in self._given_notices:
            self._given_notices.add(notice)
            log.warning("%s", notice)

    def _carry_into(self, session: Session) -> None:
        if (old := self._session) is None:
            session.take(self._stored)
            return
        session.take(old.arrays(replay=False))
        session.iteration = -(-old.iteration * old.plan.batch // session.plan.batch)
        # With rollouts of another length, the iterations' numbers may have been used.
        session.stops = old.stops + (old.plan.batch != session.plan.batch)
        if self.on_policy:
            session.backlog = Backlog(old.backlog.rollouts)
