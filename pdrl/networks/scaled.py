"""The actor-critic paper's critic."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pdrl.core.arguments import check_key
from pdrl.core.module import Module, PyTree
from pdrl.core.settings import as_count
from pdrl.networks.encoding import Flatten


class ScaledMLP(Module):
    """Q = b . x, where x starts as (s, a, 1) and each layer makes it relu(W x) / sqrt(width).

    Each W starts standard normal. b is uniform in (-1, 1) and gets no gradient.

    Args:
        key: Draws the weights.
        inputs: The size of the flattened observation, plus that of the action if it is continuous.
        actions: The number of actions, which enter one-hot; a call then gives the value of each.
            None for `q(obs, action)`.
        hidden: The widths of the layers, at least one.
        flatten: Turns the inputs into a vector.
    """

    weights: tuple[Float[Array, "outputs inputs"], ...]
    output: Float[Array, " width"]
    actions: int | None = eqx.field(static=True)
    flatten: Callable[[PyTree], Array] = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        inputs: int,
        actions: int | None,
        hidden: Sequence[int] = (64, 64),
        *,
        flatten: Callable[[PyTree], Array] = Flatten(),  # noqa: B008 (immutable)
    ) -> None:
        check_key("ScaledMLP(key, inputs, actions)", key)
        if not len(hidden):
            raise ValueError("hidden needs at least one width: a scaled critic's output is fixed")
        self.actions = None if actions is None else as_count("actions", actions)
        first = as_count("inputs", inputs) + (self.actions or 0) + 1
        widths = [first, *(as_count("hidden", width) for width in hidden)]
        *keys, output_key = jax.random.split(key, len(widths))
        self.weights = tuple(map(jax.random.normal, keys, zip(widths[1:], widths, strict=False)))
        self.output = jax.random.uniform(output_key, widths[-1:], minval=-1)
        self.flatten = flatten

    def __call__(self, *inputs: PyTree) -> Array:
        x = self.flatten(inputs)
        if self.actions is None:
            return self._value(x)
        return jax.vmap(lambda action: self._value(jnp.append(x, action)))(jnp.eye(self.actions))

    def _value(self, x: Float[Array, " inputs"]) -> Float[Array, ""]:
        x = jnp.append(x, 1)
        for weight in self.weights:
            x = jax.nn.relu(weight @ x) / len(weight) ** 0.5
        return x @ jax.lax.stop_gradient(self.output)
