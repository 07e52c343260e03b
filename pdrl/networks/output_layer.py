"""Multiplying a network's outputs by a factor, by changing the weights of its output layer.

This is the "preserve outputs" step of "Learning values across many orders of magnitude". The layer
is found from the traced network, so it works for a user's network as it does for pdrl's.
"""

import functools

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from pdrl.core.calls import call
from pdrl.core.module import Network, PyTree, Scalar


def scale_outputs(
    tree: PyTree, network: Network, inputs: tuple[PyTree, ...], factor: Scalar
) -> PyTree:
    """`tree`, in which everything with the structure of `network` gives `factor` times as much.

    In a learner's state that is the network itself, its target network, and whatever averages
    its optimiser keeps. A network whose last step is not linear is left as it is.
    """
    structure: PyTree = jax.tree.structure(network)
    shapes, whole = jax.tree.flatten(jax.tree.map(_shape, (network, inputs)))
    layer = _output_layer(whole, tuple(shapes))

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
    """The positions of the weights in which the outputs are jointly linear.

    They are the weights whose effect on the outputs depends on none of them.
    """

    def effect(position: int, change: Array, *leaves: Array) -> Array:
        def outputs(weight: Array) -> Array:
            network, inputs = structure.unflatten(
                [*leaves[:position], weight, *leaves[position + 1 :]]
            )
            return call(network, *inputs)

        return jax.jvp(outputs, (leaves[position],), (change,))[1]

    layer: set[int] = set()
    excluded: set[int] = set()
    for position in reversed(range(structure.children()[0].num_leaves)):
        if position in excluded or not jnp.issubdtype(shapes[position].dtype, jnp.floating):
            continue
        traced = jax.make_jaxpr(functools.partial(effect, position))(shapes[position], *shapes)
        has_effect, *read = dce_jaxpr(traced.jaxpr, [True])[1]
        if has_effect and not any(read[i] for i in (position, *layer)):
            layer.add(position)
            excluded |= {i for i, is_read in enumerate(read) if is_read}
    return frozenset(layer)


def _shape(x: PyTree) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)
