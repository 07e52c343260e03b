"""Both sides of the Bellman equation on a batch, for discrete and continuous actions."""

from typing import Any

import jax
import jax.numpy as jnp

from pdrl.core.calls import call_each
from pdrl.core.module import PyTree
from pdrl.core.operators import Evaluation, Operator, Rescaled, masked, pick
from pdrl.core.returns import lambda_returns
from pdrl.core.settings import Real
from pdrl.core.transition import Transition


def outputs(
    part: str, network: Any, batch: Transition, inputs: PyTree, actions: int | None = None
) -> jax.Array:
    """What `network` gives for each of `inputs`.

    That is one value per action, or for continuous actions the value of the batch's action.
    """
    if batch.continuous:
        part += " (called with an observation and an action, because batch.action holds floats)"
        return call_each(part, network, (), batch.reward.shape, inputs, batch.action)
    return call_each(part, network, (actions,), batch.reward.shape, inputs)


def taken(values: jax.Array, batch: Transition) -> jax.Array:
    """The entries of `outputs` that belong to the batch's actions."""
    return values if batch.continuous else pick(values, batch.action)


def targets(
    operator: Operator,
    key: jax.Array,
    part: str,
    network: Any,
    batch: Transition,
    trace_decay: Real = 0.0,
    tree_backup: bool = False,
) -> jax.Array:
    """r + discount * V(s'), or the lambda-return if the batch has a time axis.

    Gradients flow into `network`. `tree_backup` follows an action only as far as the operator's
    policy would take it, which keeps the operator's fixed point whatever the behaviour.
    """

    def backup(key: jax.Array, values: jax.Array, obs: PyTree, mask: Any, action: Any) -> jax.Array:
        allowed, values = masked(operator, values, obs, mask)
        return allowed.backup(key, values, obs, action)

    def probabilities(values: jax.Array, obs: PyTree, mask: Any) -> jax.Array:
        allowed, values = masked(operator, values, obs, mask)
        return allowed.probabilities(values, obs)

    keys = jax.random.split(key, batch.reward.shape)
    shown = batch.next_obs if batch.raw_next_obs is None else batch.raw_next_obs
    if batch.continuous:
        following = batch._replace(action=_next_action(operator, keys, shown, batch, tree_backup))
        value = outputs(part, network, following, batch.next_obs)
    else:
        values = outputs(part, network, batch, batch.next_obs)
        value = batch.each(backup)(keys, values, shown, batch.next_mask, batch.next_action)
    if batch.reward.ndim == 1:
        return batch.reward + batch.discount * value
    baseline = None
    if tree_backup:
        action = jnp.roll(batch.action, -1, 0)
        policy = jax.lax.stop_gradient(batch.each(probabilities)(values, shown, batch.next_mask))
        trace_decay, baseline = trace_decay * pick(policy, action), pick(values, action)
    return lambda_returns(
        batch.reward, batch.discount, value, batch.truncated, trace_decay, baseline
    )


def _next_action(
    operator: Operator, keys: jax.Array, shown: PyTree, batch: Transition, tree_backup: bool
) -> jax.Array:
    """A continuous action of the operator's policy at each s'."""
    if tree_backup:
        raise TypeError("batch.action holds floats, and tree_backup needs discrete actions")
    operator = operator.inner if isinstance(operator, Rescaled) else operator
    if not isinstance(operator, Evaluation):
        raise TypeError(
            f"batch.action holds floats, and operator {type(operator).__name__} needs discrete "
            "actions: give integer actions, or use Evaluation"
        )
    if batch.next_action is not None:
        return batch.next_action
    if not hasattr(operator.policy, "sample"):
        raise TypeError(
            "with continuous actions, give batch.next_action or a policy with sample(key, obs)"
        )
    return batch.each(operator.policy.sample)(keys, shown)
