"""Users' own learners, which need not derive from `Learner`.

This is the one place that asks such an object which of the optional members it has.
"""

import equinox as eqx
from jaxtyping import PRNGKeyArray

from pdrl.core.module import Metrics, Network, PyTree, Scalar, inherits, unwrap, wrap
from pdrl.core.operators import Action, Evaluation, Operator, Optimality, PerAction
from pdrl.core.settings import Real, type_error
from pdrl.core.transition import Transition
from pdrl.learners.base import Learner, PerSample
from pdrl.learners.fitted_critic import FittedCritic
from pdrl.learners.residual_gradient import ResidualGradient
from pdrl.learners.saddle_point import SaddlePoint
from pdrl.learners.td import TD
from pdrl.networks.linear import Tabular

RULES = (SaddlePoint, TD, ResidualGradient, FittedCritic)


class Adapted(Learner):
    """A user's module with `init` and `step`, as a `Learner`.

    Attributes:
        operator: The one with which the agent acts. It is the module's, if that has one.
        inner: The module.
    """

    inner: PyTree

    @property
    def metric_units(self) -> dict[str, int]:  # type: ignore[override]
        return getattr(self.inner, "metric_units", {})

    @property
    def has_dual(self) -> bool:
        # A second parameter is the dual if it has that name, or if it cannot be left out.
        network = Tabular(1, 1)
        named = type_error(self.inner.init, network, dual=network) is None
        return named or type_error(self.inner.init, network) is not None

    @property
    def traces(self) -> tuple[Real, bool] | None:
        if not hasattr(self.inner, "trace_decay"):
            return getattr(self.inner, "traces", None)
        return self.inner.trace_decay, getattr(self.inner, "tree_backup", True)

    @property
    def freezes_targets(self) -> bool:
        has_halves = hasattr(self.inner, "targets") and hasattr(self.inner, "regress")
        return getattr(self.inner, "freezes_targets", has_halves)

    def require_weights_and_masks(self, setting: str) -> None:
        if not getattr(self.inner, "reads_weights_and_masks", False):
            raise ValueError(
                f"{setting} needs a learner that honours batch.weight and batch.next_mask. If it "
                f"does, give its class reads_weights_and_masks = True; if not, switch {setting} off"
            )

    def init(self, primal: Network, dual: Network = None) -> PyTree:
        if dual is None:
            return self.inner.init(primal)
        named = type_error(self.inner.init, primal, dual=dual) is None
        return self.inner.init(primal, dual=dual) if named else self.inner.init(primal, dual)

    def step(self, key: PRNGKeyArray, state: PyTree, batch: Transition) -> tuple[PyTree, Metrics]:
        inner, batch = self._in_units_of(batch)
        return inner.step(key, state, batch)

    def targets(self, key: PRNGKeyArray, state: PyTree, batch: Transition) -> PerSample:
        if not hasattr(self.inner, "targets"):
            return super().targets(key, state, batch)
        inner, batch = self._in_units_of(batch)
        return inner.targets(key, state, batch)

    def regress(
        self, state: PyTree, batch: Transition, targets: PerSample, key: PRNGKeyArray | None = None
    ) -> tuple[PyTree, Metrics]:
        inner, batch = self._in_units_of(batch)
        return inner.regress(state, batch, targets)

    def with_operator(self, operator: Operator) -> "Adapted":
        if not has_operator(self.inner):
            return Adapted(operator, self.inner)
        # An operator with no arrays would be invisible to `tree_at` if it were not a leaf.
        inner = unwrap(self.inner)
        inner = eqx.tree_at(
            lambda x: x.operator, inner, operator, is_leaf=lambda x: hasattr(x, "backup")
        )
        return Adapted(operator, wrap(inner))

    def _in_units_of(self, batch: Transition) -> tuple[PyTree, Transition]:
        """The module and the batch to give it, such that its operator sees the task's units.

        pdrl's learners read the batch's `reward_factor` for this. A user's calls its operator
        directly on the networks' values, so the operator has to undo the scaling.
        """
        scale_free = isinstance(unwrap(self.operator), Evaluation | Optimality)
        if not has_operator(self.inner) or scale_free or batch.reward_factor is None:
            return unwrap(self.inner), batch
        scaled = self.with_operator(_Scaled(self.operator, batch.reward_factor.ravel()[0]))
        return unwrap(scaled.inner), batch._replace(reward_factor=None)


def has_operator(learner: PyTree) -> bool:
    """Whether a user's learner brings its own operator."""
    return getattr(learner, "operator", None) is not None


def adapted(learner: PyTree, operator: Operator | None = None) -> Learner:
    """A user's learner as a `Learner`. It needs an `operator` unless it `has_operator`."""
    # A subclass that keeps pdrl's step is that learner.
    if any(isinstance(learner, rule) and inherits(learner, rule, "step") for rule in RULES):
        return wrap(learner)
    return Adapted(wrap(operator or learner.operator), wrap(learner))


class _Scaled(Operator):
    """`inner` for values that are `factor` times the ones it was written for."""

    inner: Operator
    factor: Scalar

    def value(self, values: PerAction, obs: PyTree) -> Scalar:
        return self.factor * self.inner.value(values / self.factor, obs)

    def backup(
        self, key: PRNGKeyArray, values: PerAction, obs: PyTree, action: Action | None
    ) -> Scalar:
        return self.factor * self.inner.backup(key, values / self.factor, obs, action)
