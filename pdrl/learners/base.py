"""What an agent needs of a rule that learns action values."""

import abc
import dataclasses
from typing import ClassVar, Self

from jaxtyping import Array, Float, PRNGKeyArray

from pdrl.core import bellman
from pdrl.core.calls import takes_key
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, Network, PyTree
from pdrl.core.operators import Operator
from pdrl.core.settings import Configured, Real
from pdrl.core.transition import Transition, checked

PerSample = Float[Array, " *batch"]
STEP = "step(key, state, batch)"
TRACE_DECAY = "lambda of the returns along a rollout"
TREE_BACKUP = "correct those returns for the behaviour"


class Learner(Configured):
    """One pure update of a value network. Its state is a pytree whose `primal` is that network."""

    operator: Operator

    # The power of the reward's unit in each metric, with which an agent undoes its scaling.
    metric_units: ClassVar[dict[str, int]] = {}

    @abc.abstractmethod
    def init(self, primal: Network) -> PyTree:
        """The first state. A learner that `has_dual` takes that network as well."""

    @abc.abstractmethod
    def step(self, key: PRNGKeyArray, state: PyTree, batch: Transition) -> tuple[PyTree, Metrics]:
        """One update. The metrics describe the state before it."""

    @property
    def has_dual(self) -> bool:
        """Whether it learns a second network, which its state has as `dual`."""
        return False

    @property
    def traces(self) -> tuple[Real, bool] | None:
        """Its lambda and whether it has a tree backup, or None if batches may have no time axis."""
        return None

    @property
    def freezes_targets(self) -> bool:
        """Whether `step` is `targets` and then `regress`, so one set of targets can serve many."""
        return False

    def require_weights_and_masks(self, setting: str) -> None:
        """Refuse a setting that needs a batch's `weight` or `next_mask`, if `step` ignores them."""

    def targets(self, key: PRNGKeyArray, state: PyTree, batch: Transition) -> PerSample:
        """What each Q(s, a) is compared with."""
        traces = self.traces or ()
        return bellman.targets(self.operator, key, "primal", state.primal, batch, *traces)

    def regress(
        self, state: PyTree, batch: Transition, targets: PerSample, key: PRNGKeyArray | None = None
    ) -> tuple[PyTree, Metrics]:
        """One update towards fixed targets, for a learner that `freezes_targets`."""
        raise TypeError(f"{type(self).__name__} has no update towards fixed targets")

    def fit(
        self, key: PRNGKeyArray, state: PyTree, batch: Transition, targets: PerSample
    ) -> tuple[PyTree, Metrics]:
        """`regress`, which is given a key only if the network takes one."""
        return self.regress(state, batch, targets, *[key] * takes_key(state.primal))

    @compiled
    def residuals(self, key: PRNGKeyArray, state: PyTree, batch: Transition) -> PerSample:
        """Q(s, a) less its target, for each transition. Nothing is updated."""
        batch = checked(batch)
        return bellman.q_taken("primal", state.primal, batch) - self.targets(key, state, batch)

    def with_operator(self, operator: Operator) -> Self:
        """A copy that learns another operator's fixed point."""
        return dataclasses.replace(self, operator=operator)
