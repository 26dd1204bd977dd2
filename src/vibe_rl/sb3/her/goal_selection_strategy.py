"""Which step of its episode gives a hindsight goal."""

import enum

__all__ = ["KEY_TO_GOAL_STRATEGY", "GoalSelectionStrategy"]


class GoalSelectionStrategy(enum.Enum):
    FUTURE, FINAL, EPISODE = "future", "final", "episode"


KEY_TO_GOAL_STRATEGY = {strategy.value: strategy for strategy in GoalSelectionStrategy}
