"""Multiplying a network's outputs by a factor, by changing the weights of its output layer.

This is the "preserve outputs" step of "Learning values across many orders of magnitude". The layer
is found by trying weights out, so it works for a user's network as it does for pdrl's.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from pdrl.core.calls import call
from pdrl.core.module import Network, PyTree, Scalar
from pdrl.core.trees import layout

MAX_TRIES = 2000
TRIAL_INPUTS = 4


def scale_outputs(
    tree: PyTree, network: Network, inputs: tuple[PyTree, ...], factor: Scalar
) -> PyTree:
    """`tree`, in which everything with the structure of `network` gives `factor` times as much.

    In a learner's state that is the network itself, its target network, and whatever averages
    its optimiser keeps. A network that has no such layer is left as it is.
    """
    structure: PyTree = jax.tree.structure(network)
    layer = _output_layer(*layout((network, inputs)))

    def is_copy(node: PyTree) -> bool:
        return jax.tree.structure(node) == structure

    def scaled(node: PyTree) -> PyTree:
        if not is_copy(node):
            return node
        leaves = enumerate(jax.tree.leaves(node))
        return structure.unflatten(
            (factor * x).astype(x.dtype) if i in layer else x for i, x in leaves
        )

    return jax.tree.map(scaled, tree, is_leaf=is_copy)


@functools.lru_cache(maxsize=64)
def _output_layer(structure: PyTree, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> frozenset[int]:
    """The positions of the weights that, when they are doubled, double the outputs.

    It tries one or two layers at a time, the last first, on a copy with random weights.
    """
    count, rng = structure.children()[0].num_leaves, np.random.default_rng(0)

    def trial(like: jax.ShapeDtypeStruct, *batch: int) -> PyTree:
        if not jnp.issubdtype(like.dtype, jnp.floating):
            return jnp.zeros((*batch, *like.shape), like.dtype)
        # A vector is positive, because it may be a variance.
        low = -1 if len(like.shape) + len(batch) > 1 else 0.1
        return rng.uniform(low, 1, (*batch, *like.shape)).astype(like.dtype)

    @jax.jit
    def outputs(weights: list[PyTree], rows: list[PyTree]) -> PyTree:
        network, inputs = structure.unflatten([*weights, *rows])
        return jax.vmap(lambda *x: call(network, *x))(*inputs)

    floats = [i for i in reversed(range(count)) if jnp.issubdtype(shapes[i].dtype, jnp.floating)]
    layers = [frozenset(floats[i : i + size]) for i in range(len(floats)) for size in (1, 2)]
    candidates = (a | b for i, a in enumerate(layers) for b in layers[: i + 1][::-1])
    with jax.core.eval_context():
        weights = [trial(like) for like in shapes[:count]]
        rows = [trial(like, TRIAL_INPUTS) for like in shapes[count:]]
        wanted = 2 * np.asarray(outputs(weights, rows))
        for layer in itertools.islice(candidates, MAX_TRIES):
            doubled = [2 * x if i in layer else x for i, x in enumerate(weights)]
            if np.allclose(outputs(doubled, rows), wanted, 1e-5, 0):
                return layer
    return frozenset()
