"""`dqn`: the TD learner in the off-policy loop."""

from typing import Any

from pdrl.algorithms.off_policy import OffPolicy
from pdrl.core.operators import Operator, Optimality
from pdrl.core.settings import Real, choice, flag, part, real
from pdrl.learners.td import TD


class DQN(OffPolicy):
    """Deep Q-learning with a target network."""

    lr: Real = real(1e-3, "the step size")
    schedule: str = choice(("constant", "linear"), "constant", "of the step size")
    target_period: Real = real(500, "environment steps between target syncs", positive=True)
    double: bool = flag(False, "double Q-learning")
    operator: Any = part(("backup", "act"), None, "your own Bellman operator")

    def _default_operator(self) -> Operator:
        return self.operator or Optimality()

    def _default_learner(self) -> TD:
        return TD(
            self.bellman_operator,
            lr=self.lr,
            optimizer=self.optimizer,
            target_period=self.target_period * self.updates_per_step / self.num_envs,
            double=self.double,
            schedule=self._linear_decay() if self.schedule == "linear" else None,
        )
