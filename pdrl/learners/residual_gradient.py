"""The naive residual gradient: the baseline whose bias the saddle point removes."""

from typing import ClassVar

import optax
from jaxtyping import PRNGKeyArray

from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, Network
from pdrl.core.operators import Operator
from pdrl.core.schedules import Schedule
from pdrl.core.settings import Real, function, part, real
from pdrl.core.transition import Transition
from pdrl.learners.base import Learner, PerSample
from pdrl.learners.descent import Optimizer, optimizer_setting
from pdrl.learners.oracles import OracleQuery
from pdrl.learners.saddle_point import SaddlePoint, SaddlePointState


class ResidualGradient(Learner):
    """Descends (Q(s, a) - r - discount * V(s'))^2 / 2, with the gradient flowing through V.

    That square's mean is J plus the variance of the target, so unless transitions are
    deterministic its minimum is not the Bellman equation's solution.

    Attributes:
        operator: Defines V.
        lr: The step size.
        optimizer: A function from a rate to an optax optimiser.
        schedule: Maps the count of updates to a factor on `lr`.
    """

    operator: Operator = part(("backup",))
    lr: Real = real()
    optimizer: Optimizer = optimizer_setting(optax.sgd)
    schedule: Schedule | None = function(None)

    metric_units: ClassVar[dict[str, int]] = {"q_value": 1, "td_error": 2, "primal_grad_norm": 2}

    def init(self, primal: Network) -> SaddlePointState:
        """The first state, from an equinox module that maps an observation to action values."""
        return self._saddle_point().init(primal)

    @compiled
    def step(
        self, key: PRNGKeyArray, state: SaddlePointState, batch: Transition
    ) -> tuple[SaddlePointState, Metrics]:
        """One update. The metrics describe the state before it."""
        state, metrics = self._saddle_point().step(key, state, batch)
        metrics["td_error"] = metrics["bellman_residual"]
        return state, {name: metrics[name] for name in self.metric_units}

    def _saddle_point(self) -> SaddlePoint:
        """This is the saddle-point update, with each sample's own TD error as its dual."""
        return SaddlePoint(
            self.operator,
            primal_lr=self.lr,
            optimizer=self.optimizer,
            primal_schedule=self.schedule,
            oracle=_own_error,
        )


def _own_error(query: OracleQuery) -> PerSample:
    return query.td_error
