"""Shape checks that run while tracing and name the part at fault."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import chex
import jax
import jax.numpy as jnp

from pdrl.core.module import PyTree


def check_shape(part: str, array: Any, shape: tuple[int | None, ...]) -> None:
    """Fail unless `array` has this shape. None stands for any size."""
    message = f"{part} has shape {jnp.shape(array)}, expected {shape}".replace("None", "any")
    chex.assert_shape(array, shape, custom_message=message, include_default_message=False)


def check_like(part: str, tree: PyTree, template: PyTree) -> None:
    """Fail unless `tree` has the leaves and shapes of `template`.

    Static parts are not compared: two builds of a network may hold different lambdas.
    """
    found, wanted = (
        {part + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(t)}
        for t in (tree, template)
    )
    for name, leaf in wanted.items():
        _check(name in found, f"{name} is missing")
        check_shape(name, found.pop(name), jnp.shape(leaf))
    _check(not found, f"{next(iter(found), part)} does not belong there")


@contextmanager
def blaming(part: str, inputs: PyTree) -> Iterator[None]:
    """Turn a shape error inside a user's function into one that says which function failed."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        shapes = jax.tree.map(jnp.shape, inputs)
        _check(False, f"{part} failed on an input of shape {shapes}: {error}")


def call_checked(
    part: str, function: Callable[..., Any], shape: tuple[int | None, ...], *inputs: PyTree
) -> jax.Array:
    """`function(*inputs)`, which must have this shape."""
    with blaming(part, inputs[0] if len(inputs) == 1 else inputs):
        output = jnp.asarray(function(*inputs))
    check_shape(f"the output of {part}", output, shape)
    return output


def call_each(
    part: str,
    network: Any,
    shape: tuple[int | None, ...],
    leading: tuple[int, ...],
    *inputs: PyTree,
) -> jax.Array:
    """`call_checked` for every item of a batch with these leading axes."""
    rows = _rows(leading, inputs)
    if _is_batched(network):
        with blaming(part, rows):
            output = network.batched(*rows)[0]
        check_shape(f"the output of {part}", output[0], shape)
    else:
        output = jax.vmap(lambda *x: call_checked(part, network, shape, *x))(*rows)
    return output.reshape(*leading, *output.shape[1:])


def with_features(network: Any, leading: tuple[int, ...], *inputs: PyTree) -> tuple[Any, Any]:
    """The outputs and the last hidden layer for every item of a batch with these leading axes."""
    rows = _rows(leading, inputs)
    if _is_batched(network):
        pair = network.batched(*rows)
    else:
        features = jax.vmap(network.features)(*rows)
        pair = jax.vmap(network.readout)(features), features
    return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), pair)


def _rows(leading: tuple[int, ...], inputs: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), inputs)


def _is_batched(network: Any) -> bool:
    # Not an inherited `batched`, which would skip a subclass's own methods.
    return "batched" in vars(type(network))


def _check(condition: bool, message: str) -> None:
    chex.assert_equal(condition, True, custom_message=message, include_default_message=False)
