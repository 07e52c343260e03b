"""Function classes that are linear in their weights. All start at zero."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pdrl.core.compiling import stored
from pdrl.core.module import Module, PyTree, inherits
from pdrl.core.settings import as_count
from pdrl.core.shapes import check_shape
from pdrl.networks.encoding import as_index
from pdrl.networks.mlp import OutputsAndFeatures


class Tabular(Module):
    """One value for each state and action.

    Args:
        states: The number of states, for an integer observation. For an observation that is a
            vector of integers, the number of values of each entry.
        actions: The number of actions.
    """

    table: Float[Array, "*states actions"]

    def __init__(self, states: int | Sequence[int], actions: int) -> None:
        shape = [as_count("states", size) for size in np.atleast_1d(states)]
        self.table = jnp.zeros((*shape, as_count("actions", actions)))

    def __call__(self, obs: Int[Array, "..."]) -> Float[Array, " actions"]:
        index = jnp.atleast_1d(obs)
        if not jnp.issubdtype(index.dtype, jnp.integer):
            index = jnp.where(as_index(index) == index, as_index(index), -1)
        check_shape("a Tabular network's observation", index, (self.table.ndim - 1,))
        # A state outside the table gives NaN, where JAX would quietly use the nearest row.
        return self.table.at[tuple(index)].get(mode="fill", wrap_negative_indices=False)


class Linear(Module):
    """Values that are linear in fixed features.

    Args:
        features: Maps one observation to shape (size,), and each action then has its own weights;
            or to shape (actions, size), and all actions share one weight vector.
        size: The number of features.
        actions: The number of actions in the first case. Leave it out in the second, and for
            continuous actions, where `features(obs, action)` has shape (size,).
    """

    weight: Float[Array, "size *actions"]
    basis: Callable[..., Array] = eqx.field(static=True)

    def __init__(
        self, features: Callable[..., Array], size: int, actions: int | None = None
    ) -> None:
        if not callable(features):
            raise TypeError(f"features must be a function of the observation; got {features!r}")
        per_action = () if actions is None else (as_count("actions", actions),)
        self.weight = jnp.zeros((as_count("size", size), *per_action))
        # A module's arrays cannot be hashed as a static field, but a closure over them can.
        self.basis = (lambda *x: features(*x)) if isinstance(features, eqx.Module) else features

    def __call__(self, *inputs: PyTree) -> Array:
        return self.basis(*inputs) @ self.weight


class Head(Module):
    """A dual that is linear in the primal's last hidden layer, which saves a whole network.

    The primal needs `features` and `readout` methods, as `MLP` has. No gradient flows from the
    head into the primal. To read it, call `head(primal.features(obs))`.

    Args:
        size: The width of that layer.
        actions: The number of actions, or None if they are continuous.
    """

    weight: Float[Array, "*actions size"]
    bias: Float[Array, " *actions"]

    def __init__(self, size: int, actions: int | None) -> None:
        per_action = () if actions is None else (as_count("actions", actions),)
        self.weight = jnp.zeros((*per_action, as_count("size", size)))
        self.bias = jnp.zeros(per_action)

    def __call__(self, features: Float[Array, " size"]) -> Float[Array, " *actions"]:
        return self.weight @ features + self.bias

    @property
    def is_batched(self) -> bool:
        """As `MLP.is_batched`."""
        return inherits(self, Head, "__call__")

    def batched(self, features: Float[Array, "batch size"]) -> OutputsAndFeatures:
        """The outputs and the features for a batch, in the manner of `MLP.batched`."""
        return stored(self.weight @ features.T + self.bias[..., None]).T, features
