"""`pd-q`, `qrc`, `pd-eval` and `pd-soft-q`: the saddle-point learner in the off-policy loop."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from pdrl.algorithms.off_policy import OffPolicy
from pdrl.algorithms.value_networks import NETWORKS, build_network
from pdrl.core.calls import blaming
from pdrl.core.operators import Evaluation, Operator, Optimality, Soft
from pdrl.core.schedules import PolynomialDecay
from pdrl.core.settings import Real, choice, factory, flag, function, part, real
from pdrl.learners.saddle_point import SaddlePoint
from pdrl.networks.linear import Head


class PrimalDual(OffPolicy):
    """The settings that the saddle-point algorithms share."""

    primal_lr: Real = real(1e-3, "the primal's step size")
    dual_lr: Real | None = real(None, "the dual's step size, in place of lr_ratio")
    lr_ratio: Real | None = real(None, "primal_lr over the dual's step size", positive=True)
    schedule: str = choice(("constant", "linear", "polynomial"), "constant", "of both step sizes")
    primal_power: Real = real(0.9, "the primal's polynomial decay")
    dual_power: Real = real(0.6, "the dual's polynomial decay")
    decay_offset: Real = real(1.0, "updates before polynomial decay sets in", positive=True)
    correction: Real = real(0.0, "0 is the paper's update, 1 is gradient correction", high=1.0)
    shift_correction: Real | None = real(None, "weight of the batch's mean TD error in the update")
    dual_penalty: Real = real(0.0, "L2 weight on the dual's output layer")
    primal_radius: Real | None = real(None, "of the ball that holds the primal", positive=True)
    dual_radius: Real | None = real(None, "of the ball that holds the dual", positive=True)
    dual_network: str = choice((*NETWORKS, "head"), "mlp", "the dual's function class")
    dual: Any = factory("your own residual network, as a function of a key")
    operator: Any = part(("backup", "act"), None, "your own Bellman operator")

    def _default_learner(self) -> SaddlePoint:
        primal_schedule, dual_schedule = self._schedules()
        return SaddlePoint(
            self.bellman_operator,
            primal_lr=self.primal_lr,
            dual_lr=self.primal_lr / self.lr_ratio if self.dual_lr is None else self.dual_lr,
            optimizer=self.optimizer,
            correction=self.correction,
            shift_correction=self.shift_correction,
            dual_penalty=self.dual_penalty,
            primal_schedule=primal_schedule,
            dual_schedule=dual_schedule,
            primal_radius=self.primal_radius,
            dual_radius=self.dual_radius,
            trace_decay=self.trace_decay,
            tree_backup=self.tree_backup,
        )

    def _schedules(self) -> list[Any]:
        if self.schedule == "polynomial":
            powers = (self.primal_power, self.dual_power)
            return [PolynomialDecay(power, self.decay_offset) for power in powers]
        return [self._linear_decay() if self.schedule == "linear" else None] * 2

    def _dual(self, key: jax.Array, primal: Any) -> Any:
        kind = self.dual or self.dual_network
        if kind == "head" and hasattr(primal, "readout"):
            obs = self.task.observations.zeros()
            with blaming("primal", obs):
                return Head(primal.features(obs).size, self.num_actions)
        if kind == "head":  # This primal has no hidden layer to share.
            kind = self.network
        return build_network(self, kind, key, output_scale=0.0)

    def _changed(self, changes: dict[str, Any]) -> Self:
        given = [name for name in ("dual_lr", "lr_ratio") if changes.get(name) is not None]
        if len(given) == 2:
            raise ValueError("give dual_lr or lr_ratio, not both: lr_ratio is primal_lr / dual_lr")
        if given:
            changes = {"dual_lr": None, "lr_ratio": None} | changes
        algo = super()._changed(changes)
        if algo.dual_lr is None and algo.lr_ratio is None:
            raise ValueError("dual_lr and lr_ratio cannot both be None")
        return algo

    def _unused_settings(self) -> dict[str, str]:
        replaced = () if self.operator is None else ("policy", "temperature", "sampled")
        reason = "operator= replaces the operator that it belongs to"
        return dict.fromkeys(replaced, reason) | super()._unused_settings()


class PrimalDualQ(PrimalDual):
    """Algorithm 1, Q-learning. With `correction=1` and a dual penalty it is QRC."""

    def _default_operator(self) -> Operator:
        return self.operator or Optimality()


class PrimalDualEvaluation(PrimalDual):
    """Algorithm 2, policy evaluation."""

    policy: Any = function(None, "the policy to evaluate; None is uniform")
    sampled: bool = flag(False, "draw the next action rather than average over it")

    def _mask(self, obs: Any) -> jax.Array | None:
        # A policy that is evaluated must stay what it is, so a gap in one state is not masked.
        anywhere = self.logged_actions_only and self.policy is None and self.operator is None
        return self.task.covered.reshape(-1, self.num_actions).any(0) if anywhere else None

    def _default_operator(self) -> Operator:
        actions = self.num_actions
        policy = self.policy or (lambda obs: jnp.full(actions, 1 / actions))
        return self.operator or Evaluation(policy, self.sampled)


class PrimalDualSoftQ(PrimalDual):
    """Algorithm 3, soft Q-learning."""

    temperature: Real = real(0.1, "entropy weight, in reward units", positive=True)
    sampled: bool = flag(False, "draw the next action rather than average over it")

    def _default_operator(self) -> Operator:
        return self.operator or Soft(self.temperature, self.sampled)
