"""The multi-layer perceptron."""

import itertools
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pdrl.core.arguments import check_key
from pdrl.core.compiling import stored
from pdrl.core.module import Module, PyTree, inherits
from pdrl.core.settings import as_count, unknown
from pdrl.networks.encoding import Flatten

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "silu": jax.nn.silu,
    "squared_relu": lambda x: jax.nn.relu(x) ** 2,
    "centred_abs": lambda x: jnp.abs(x) - math.sqrt(2 / math.pi),  # Mean 0 for a standard normal.
}
OutputsAndFeatures = tuple[Float[Array, "batch ..."], Float[Array, "batch width"]]
LARGE_LAYER = 2**13  # weights


class Dense(Module):
    """`weight @ x + bias`, for a vector or for columns."""

    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "inputs *batch"]) -> Float[Array, "outputs *batch"]:
        if x.ndim == 1:
            return self.weight @ x + self.bias
        product = _large_product if self.weight.size > LARGE_LAYER else jnp.matmul
        return product(self.weight, x) + self.bias[:, None]


class MLP(Module):
    """A multi-layer perceptron on one observation of any shape or pytree structure.

    Args:
        key: Draws the weights.
        inputs: The size of the flattened input.
        outputs: The number of outputs, or None for a scalar, as in `q(obs, action)`.
        hidden: The widths of the hidden layers.
        activation: "relu", "tanh", "silu", "squared_relu" or "centred_abs", which is
            |x| - sqrt(2 / pi). The last two are meant for use with `layer_norm`.
        layer_norm: Standardise each hidden layer before its activation, with no learned gain.
        duelling: Give the outputs as a shared value plus advantages that sum to zero.
        output_scale: A factor on the last layer's initial weights.
        flatten: Turns the inputs into a vector.
    """

    layers: tuple[Dense, ...]
    output: Dense
    scalar: bool = eqx.field(static=True)
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)
    duelling: bool = eqx.field(static=True)
    flatten: Callable[[PyTree], Array] = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        inputs: int,
        outputs: int | None,
        hidden: Sequence[int] = (64, 64),
        *,
        activation: str = "relu",
        layer_norm: bool = False,
        duelling: bool = False,
        output_scale: float = 1.0,
        flatten: Callable[[PyTree], Array] = Flatten(),  # noqa: B008 (immutable)
    ) -> None:
        check_key("MLP(key, inputs, outputs)", key)
        if activation not in ACTIVATIONS:
            raise ValueError(unknown("activation", activation, ACTIVATIONS))
        widths = [as_count("inputs", inputs), *(as_count("hidden", width) for width in hidden)]
        self.scalar = outputs is None
        self.duelling = duelling and not self.scalar
        size = 1 if self.scalar else as_count("outputs", outputs) + self.duelling
        *layers, output = drawn_layers(key, [*widths, size])
        self.layers, self.output = tuple(layers), jax.tree.map(lambda w: output_scale * w, output)
        self.activation, self.layer_norm, self.flatten = activation, layer_norm, flatten

    def __call__(self, *inputs: PyTree) -> Float[Array, " *outputs"]:
        return self.readout(self.features(*inputs))

    @property
    def is_batched(self) -> bool:
        """Whether `batched` may stand for a call, which a subclass may have changed."""
        return inherits(self, MLP, "__call__", "features", "readout")

    def batched(self, *inputs: PyTree) -> OutputsAndFeatures:
        """The outputs and the features for a batch, as `jax.vmap` would give them, but faster.

        With the batch along the columns, no product in either pass has a transposed left side,
        for which XLA has only a slow kernel on a CPU, and narrow layers still fill its vectors.
        """
        return self.from_columns(jax.vmap(self.flatten, out_axes=1)(inputs))

    def from_columns(self, x: Float[Array, "inputs batch"]) -> OutputsAndFeatures:
        """As `batched`, for flattened inputs in the columns of `x`."""
        features = self._hidden(x)
        # Storing keeps XLA from folding this transposition into the backward product.
        return stored(self.readout(features)).T, features.T

    def features(self, *inputs: PyTree) -> Float[Array, " width"]:
        """The last hidden layer."""
        return self._hidden(self.flatten(inputs))

    def readout(self, features: Float[Array, "width *batch"]) -> Float[Array, "..."]:
        """The outputs, from the last hidden layer."""
        output = self.output
        if self.duelling:
            # Apply the duelling combination to the weights, which is cheaper than applying it to
            # every output.
            output = jax.tree.map(lambda w: w[0] + w[1:] - w[1:].mean(0), output)
        y = output(features)
        return y[0] if self.scalar else y

    def activated(
        self, layer: Dense, x: Array, keep: Callable[[Array], Array] = jnp.asarray
    ) -> Array:
        """`layer` at `x`, treated as a hidden one. `keep` is applied to what is used twice."""
        if not self.layer_norm:
            return ACTIVATIONS[self.activation](layer(x))
        x = keep(jax.tree.map(lambda w: w - w.mean(0), layer)(x))  # Centres the outputs.
        return ACTIVATIONS[self.activation](x * keep(jax.lax.rsqrt(jnp.mean(x * x, 0) + 1e-5)))

    def _hidden(self, x: Float[Array, "inputs *batch"]) -> Float[Array, "width *batch"]:
        for layer in self.layers:
            x = self.activated(layer, x)
        return x


def drawn_layers(key: PRNGKeyArray, widths: list[int]) -> list[Dense]:
    """Layers that are uniform in +-1 / sqrt(inputs). One draw compiles faster than one each."""
    shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(widths)]
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    parts = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1), ends[:-1])
    drawn = [x.reshape(s) / (s[1] - 1) ** 0.5 for x, s in zip(parts, shapes, strict=True)]
    return [Dense(x[:, :-1], x[:, -1]) for x in drawn]


@jax.custom_jvp
def _large_product(weight: Array, x: Array) -> Array:
    """`weight @ x`. Its backward pass stores the transposed weights, to get the fast kernel."""
    return weight @ x


_large_product.defjvps(lambda dw, _, w, x: dw @ x, lambda dx, _, w, x: stored(w.T).T @ dx)
