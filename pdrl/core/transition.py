"""The batch that every learner takes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num

from pdrl.core.module import PyTree, Scalar
from pdrl.core.shapes import check_like, check_shape

AXES = (
    "every field needs the leading axes (batch,) or (time, batch), and reward, discount and an "
    "integer action have no others"
)


class Transition(NamedTuple):
    """A batch of transitions. Every field has the leading axes (batch,) or (time, batch).

    Attributes:
        obs: The observation, an array or a pytree.
        action: An integer index, or floats for a continuous action.
        reward: The reward.
        discount: Gamma, or 0 after a true termination. A time-out is not a termination.
        next_obs: The observation that the action led to, before any reset.
        next_action: A draw from the target policy at `next_obs`. The sampled form of an operator
            uses it in place of its own draw.
        truncated: Whether the episode was cut here. Returns along a time axis stop at a cut.
        raw_next_obs: What a target policy is shown, if `next_obs` was normalised for the networks.
        weight: A factor on each transition's share of the update, such as an importance ratio.
        mask: For each discrete action, whether it is allowed at `obs`.
        next_mask: The same at `next_obs`.
        reward_factor: What `reward` was multiplied by for the networks. Operators and oracles are
            shown values divided by it, so they work in the environment's units.
    """

    obs: PyTree
    action: Num[Array, "..."]
    reward: Float[Array, " *batch"]
    discount: Float[Array, " *batch"]
    next_obs: PyTree
    next_action: Num[Array, "..."] | None = None
    truncated: Bool[Array, " *batch"] | None = None
    raw_next_obs: PyTree = None
    weight: Float[Array, " *batch"] | None = None
    mask: Bool[Array, "*batch actions"] | None = None
    next_mask: Bool[Array, "*batch actions"] | None = None
    reward_factor: Float[Array, " *batch"] | None = None

    @property
    def continuous(self) -> bool:
        """Whether actions are real-valued, so that networks are called as `q(obs, action)`."""
        return bool(jnp.issubdtype(self.action.dtype, jnp.floating))

    @property
    def inputs(self) -> tuple[PyTree, ...]:
        """What a value network is called with."""
        return (self.obs, self.action) if self.continuous else (self.obs,)

    def each(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """`function` of one transition's parts, mapped over this batch's leading axes."""
        for _ in self.reward.shape:
            function = jax.vmap(function)
        return function

    def mean(self, terms: Float[Array, " *batch"]) -> Scalar:
        """The mean of one term for each transition, each times its weight."""
        return jnp.mean(terms if self.weight is None else self.weight * terms)


def checked(batch: Transition) -> Transition:
    """`batch`, once its fields are known to agree, so that (B, 1) never broadcasts against (B,)."""
    if not isinstance(batch, Transition):
        raise TypeError(f"batch must be a pdrl.Transition; got {type(batch).__name__}")
    batch = Transition._make(jnp.asarray(x) if isinstance(x, list) else x for x in batch)
    # Fields can only add axes to the leading ones, so the field with fewest tells them.
    scalars = (batch.action, batch.reward, batch.discount)
    leading = min((x.shape for x in scalars if x.ndim), key=len, default=(None,))[:2]
    if 0 in leading:
        raise ValueError("batch is empty")
    shapes = dict.fromkeys(("reward", "discount", "truncated", "weight", "reward_factor"), leading)
    for name, shape in (shapes | dict.fromkeys(("mask", "next_mask"), (*leading, None))).items():
        if getattr(batch, name) is not None:
            check_shape(f"batch.{name}", getattr(batch, name), shape, AXES)
    if batch.discount.dtype == bool:
        raise TypeError("batch.discount holds booleans; give gamma * (1 - terminated)")
    action_shape = batch.action.shape[len(leading) :] if batch.continuous else ()
    check_shape("batch.action", batch.action, leading + action_shape, AXES)
    if batch.next_action is not None:
        check_shape("batch.next_action", batch.next_action, batch.action.shape)
    for leaf in jax.tree.leaves(batch.obs):
        check_shape("batch.obs", leaf, leading + leaf.shape[len(leading) :], AXES)
    check_like("batch.next_obs", batch.next_obs, batch.obs)
    return batch
