"""The state of a run that learns values."""

from typing import Any

import jax

from pdrl.algorithms.base import State
from pdrl.core.calls import call_each
from pdrl.core.module import Metrics, PyTree
from pdrl.experience.scaling import Scaling


class ValueState(State):
    """A run that learns values, with the scaling between its networks and the environment."""

    learner: Any
    scaling: Scaling

    @property
    def primal(self) -> Any:
        """The value network. It sees normalised inputs and gives scaled values."""
        return self.learner.primal

    @property
    def dual(self) -> Any:
        """The residual network, if the learner has one."""
        return self.learner.dual

    def values(self, obs: PyTree, actions: int, leading: tuple[int, ...] = ()) -> jax.Array:
        """Q in the environment's units, at raw observations with these leading axes."""
        scaled = call_each("primal", self.primal, (actions,), leading, self.scaling.obs(obs))
        return scaled / self.scaling.reward_factor


def in_task_units(metrics: Metrics, reward_factor: jax.Array, *learners: Any) -> Metrics:
    """These learners' metrics, with the scaling of rewards undone."""
    powers = {n: x for learner in learners for n, x in getattr(learner, "metric_units", {}).items()}
    return {name: x / reward_factor ** powers.get(name, 0) for name, x in metrics.items()}
