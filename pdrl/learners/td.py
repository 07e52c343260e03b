"""Semi-gradient temporal-difference learning with a target network, as in DQN."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from pdrl.core import bellman
from pdrl.core.module import Metrics, Module, compiled, select
from pdrl.core.operators import Operator
from pdrl.core.projection import norm
from pdrl.core.settings import Configured, Real, flag, function, part, real
from pdrl.core.shapes import check_like
from pdrl.core.transition import Transition, checked
from pdrl.learners.descent import Optimizer, descend, optimizer_setting, scheduled, start


class TDState(Module):
    """The value network `primal`, its delayed copy `target`, and the updates made so far."""

    primal: Any
    target: Any
    primal_optimizer: optax.OptState
    count: jax.Array
    since_sync: jax.Array


class TD(Configured):
    """Descends (Q(s, a) - r - discount * V(s'))^2 / 2, with V from the target network.

    Attributes:
        operator: Defines V.
        lr: The step size.
        optimizer: A function from a rate to an optax optimiser.
        target_period: Updates between copies into the target network, on average if it is not
            whole. None keeps no target network: V then comes from the primal, with no gradient.
        double: Let the primal choose the next action and the target network value it.
        schedule: Maps the count of updates to a factor on `lr`.
        trace_decay: Lambda, for batches with a time axis.
    """

    operator: Operator = part(("backup",))
    lr: Real = real()
    optimizer: Optimizer = optimizer_setting(optax.sgd)
    target_period: Real | None = real(None, positive=True)
    double: bool = flag(False)
    schedule: Any = function(None)
    trace_decay: Real = real(0.0, high=1.0)

    metric_units: ClassVar[dict[str, int]] = {"q_value": 1, "td_error": 2, "primal_grad_norm": 2}

    def init(self, primal: Any) -> TDState:
        """The first state, from an equinox module that maps an observation to action values."""
        primal, optimizer_state = start("primal", self.optimizer, self.lr, primal)
        target = None if self.target_period is None else jax.tree.map(jnp.copy, primal)
        return TDState(primal, target, optimizer_state, jnp.zeros((), jnp.int32), jnp.zeros(()))

    @compiled
    def step(self, key: jax.Array, state: TDState, batch: Transition) -> tuple[TDState, Metrics]:
        """One update. The metrics describe the state before it."""
        batch = checked(batch)
        target = bellman.targets(batch, self._next_values(key, state, batch), self.trace_decay)

        def loss(primal: Any) -> tuple[jax.Array, Metrics]:
            q = bellman.taken(bellman.outputs("primal", primal, batch, batch.obs), batch)
            error = jnp.mean((q - target) ** 2)
            return error / 2, {"q_value": q.mean(), "td_error": error}

        gradient, metrics = eqx.filter_grad(loss, has_aux=True)(state.primal)
        rate = scheduled(self.lr, self.schedule, state.count)
        primal, optimizer_state = descend(
            "primal", self.optimizer, rate, state.primal, gradient, state.primal_optimizer
        )
        delayed, since_sync = self._synced(state, primal)
        count = optax.safe_increment(state.count)
        metrics["primal_grad_norm"] = norm(gradient)
        return TDState(primal, delayed, optimizer_state, count, since_sync), metrics

    def _next_values(self, key: jax.Array, state: TDState, batch: Transition) -> jax.Array:
        if self.target_period is None:
            return bellman.next_values(self.operator, key, "primal", state.primal, batch)
        check_like("primal's target", state.target, state.primal)
        if not self.double:
            return bellman.next_values(self.operator, key, "primal", state.target, batch)

        def blended(weight: jax.Array) -> jax.Array:
            def network(*x: Any) -> jax.Array:
                return (1 - weight) * state.primal(*x) + weight * state.target(*x)

            return bellman.next_values(self.operator, key, "primal", network, batch)

        # V's gradient in Q is the primal's policy, so this is that policy's worth by the target.
        value, change = jax.jvp(blended, (jnp.zeros(()),), (jnp.ones(()),))
        return value + change

    def _synced(self, state: TDState, primal: Any) -> tuple[Any, jax.Array]:
        if self.target_period is None:
            return None, state.since_sync
        # Carrying the remainder keeps a period like 10/3 exact; the slack absorbs its rounding.
        elapsed = state.since_sync + 1
        due = elapsed >= self.target_period - 1e-3
        remainder = jnp.where(due, jnp.minimum(elapsed - self.target_period, 1), elapsed)
        return select(due, primal, state.target), remainder
