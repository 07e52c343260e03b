"""Bellman residual minimisation as a saddle point.

From "Online Bellman Residue Minimization via Saddle Point Optimization", with the correction and
dual penalty of "Gradient Temporal-Difference Learning with Regularized Corrections".
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from pdrl.core import bellman
from pdrl.core.calls import blaming, call_each, with_features
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, Module, PyTree
from pdrl.core.operators import Operator
from pdrl.core.projection import norm, squared_norm
from pdrl.core.settings import Configured, Real, flag, function, part, real
from pdrl.core.transition import Transition, checked
from pdrl.learners import oracles
from pdrl.learners.descent import (
    Optimizer,
    descend,
    optimizer_setting,
    scheduled,
    start,
    trainable,
)
from pdrl.networks.linear import Head
from pdrl.networks.mlp import Dense


class SaddlePointState(Module):
    """The value network `primal`, the residual network `dual`, and the updates made so far."""

    primal: Any
    dual: Any
    primal_optimizer: optax.OptState
    dual_optimizer: optax.OptState | None
    count: jax.Array


class SaddlePoint(Configured):
    """The primal-dual learner. With delta = Q(s, a) - r - discount * V(s'), a step is

        dual   += beta  * mean((delta - mu) * grad mu)
        primal -= alpha * mean((mu + correction * (delta - mu)) * grad Q - discount * mu * grad V)

    Attributes:
        operator: Defines V: `Optimality`, `Evaluation`, `Soft` or your own.
        primal_lr: The step size alpha.
        dual_lr: The step size beta. Leave it out with an oracle.
        optimizer: A function from a rate to an optax optimiser, such as `optax.adam`.
        correction: 0 is the paper's update (GTD2 if linear) and 1 is gradient correction (TDC).
        dual_penalty: The weight of an L2 penalty on the dual's last linear layer, or on all of a
            dual that has no such layer.
        primal_schedule: Maps the count of updates to a factor on `primal_lr`.
        dual_schedule: The same for `dual_lr`.
        primal_radius: Project all the primal's weights onto the ball of this radius.
        dual_radius: The same for the dual.
        trace_decay: Lambda, for batches with a time axis. 0 gives one-step residuals. Otherwise
            delta is Q(s, a) less the lambda-return, and its gradient reaches every value in that.
        tree_backup: Correct the lambda-return for a behaviour that is not the operator's policy.
        oracle: Gives mu in place of a learned dual, as in the paper's equation (4.5). It maps an
            `OracleQuery` to one residual for each transition.
        shift_correction: Adds this times mean(delta) * mean(grad Q) to the primal's direction. The
            plain update removes an error common to all values at a rate of (1 - gamma)^2, and this
            term at a rate of 1 - gamma. It is 0 at the Bellman equation's solution.
    """

    operator: Operator = part(("backup",))
    primal_lr: Real = real()
    dual_lr: Real | None = real(None)
    optimizer: Optimizer = optimizer_setting(optax.sgd)
    correction: Real = real(0.0, high=1.0)
    dual_penalty: Real = real(0.0)
    primal_schedule: Any = function(None)
    dual_schedule: Any = function(None)
    primal_radius: Real | None = real(None, positive=True)
    dual_radius: Real | None = real(None, positive=True)
    trace_decay: Real = real(0.0, high=1.0)
    tree_backup: bool = flag(False)
    oracle: Any = function(None)
    shift_correction: Real | None = real(None)

    # The power of the reward's unit in each metric, with which algorithms undo reward scaling.
    metric_units: ClassVar[dict[str, int]] = {
        "q_value": 1,
        "bellman_residual": 2,
        "tracking_error": 2,
        "primal_grad_norm": 2,
        "dual_grad_norm": 2,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.oracle is None:
            if self.dual_lr is None:
                raise TypeError("SaddlePoint needs dual_lr, or an oracle in place of the dual")
            return
        for name in ("dual_lr", "dual_penalty", "dual_schedule", "dual_radius", "trace_decay"):
            value = getattr(self, name)
            if not isinstance(value, jax.core.Tracer) and value:
                raise ValueError(f"{name} belongs to a learned dual, which oracle= replaces")

    def init(self, primal: Any, dual: Any = None) -> SaddlePointState:
        """The first state, from two equinox modules that map an observation to action values.

        With an oracle, `dual` is not used.
        """
        dual = dual if self.oracle is None else None
        if isinstance(dual, Head) and not hasattr(primal, "readout"):
            raise TypeError("a Head as dual needs a primal with `features` and `readout` methods")
        primal, primal_optimizer = start("primal", self.optimizer, self.primal_lr, primal)
        dual_optimizer = None
        if self.oracle is None:
            dual, dual_optimizer = start("dual", self.optimizer, self.dual_lr, dual)
        count = jnp.zeros((), jnp.int32)
        return SaddlePointState(primal, dual, primal_optimizer, dual_optimizer, count)

    @compiled
    def step(
        self, key: jax.Array, state: SaddlePointState, batch: Transition
    ) -> tuple[SaddlePointState, Metrics]:
        """One simultaneous update of both networks. The metrics describe the state before it."""
        gradients = eqx.filter_grad(self._surrogate, has_aux=True)
        (primal_gradient, dual_gradient), metrics = gradients(
            (state.primal, state.dual), key, checked(batch)
        )
        primal, primal_optimizer = descend(
            "primal",
            self.optimizer,
            scheduled(self.primal_lr, self.primal_schedule, state.count),
            state.primal,
            primal_gradient,
            state.primal_optimizer,
            self.primal_radius,
        )
        metrics["primal_grad_norm"] = norm(primal_gradient)
        dual, dual_optimizer = None, None
        if self.oracle is None:
            dual, dual_optimizer = descend(
                "dual",
                self.optimizer,
                scheduled(self.dual_lr, self.dual_schedule, state.count),
                state.dual,
                dual_gradient,
                state.dual_optimizer,
                self.dual_radius,
            )
            metrics["dual_grad_norm"] = norm(dual_gradient)
        count = optax.safe_increment(state.count)
        return SaddlePointState(primal, dual, primal_optimizer, dual_optimizer, count), metrics

    def _surrogate(
        self, networks: tuple[Any, Any], key: jax.Array, batch: Transition
    ) -> tuple[jax.Array, Metrics]:
        """A scalar whose gradients are the two update directions, from one backward pass."""
        primal, dual = networks
        if self.oracle is None:
            q, mu = _values_and_residuals(primal, dual, batch)
        else:
            key, oracle_key = jax.random.split(key)
            q = bellman.taken(bellman.outputs("primal", primal, batch, batch.obs), batch)
        target = bellman.targets(
            self.operator, key, "primal", primal, batch, self.trace_decay, self.tree_backup
        )
        if self.oracle is not None:
            mu = oracles.ask(self.oracle, oracle_key, self.operator, primal, batch, q - target)
        error = stop_gradient(q - target) - mu
        along_q = mu + self.correction * error
        if self.shift_correction is not None:
            along_q += self.shift_correction * jnp.mean(q - target)
        primal_term = stop_gradient(along_q) * q - stop_gradient(mu) * target
        penalty = self.dual_penalty * squared_norm(_output_layer(dual))
        metrics = {
            "q_value": q.mean(),
            "bellman_residual": jnp.mean(mu**2),
            "tracking_error": jnp.mean(error**2),
        }
        return jnp.mean(primal_term + error**2 / 2) + penalty / 2, metrics


def _values_and_residuals(primal: Any, dual: Any, batch: Transition) -> tuple[jax.Array, jax.Array]:
    """Q(s, a) and mu(s, a)."""
    if isinstance(dual, Head):
        inputs = (batch.obs, batch.action) if batch.continuous else (batch.obs,)
        with blaming("primal", batch.obs):
            q, features = with_features(primal, batch.reward.shape, *inputs)
        shape = q.shape[batch.reward.ndim :]
        mu = call_each("dual", dual, shape, batch.reward.shape, stop_gradient(features))
    else:
        q = bellman.outputs("primal", primal, batch, batch.obs)
        mu = bellman.outputs("dual", dual, batch, batch.obs, q.shape[-1])
    return bellman.taken(q, batch), bellman.taken(mu, batch)


def _output_layer(network: Any) -> PyTree:
    def is_layer(node: Any) -> bool:
        return isinstance(node, Dense | eqx.nn.Linear)

    layers = [node for node in jax.tree.leaves(network, is_leaf=is_layer) if is_layer(node)]
    return trainable(layers[-1] if layers else network)
