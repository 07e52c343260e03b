"""An environment's parameters: as arrays that hold the values given, and in agreement."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pdrl.core.module import PyTree
from pdrl.core.settings import as_count, as_real
from pdrl.core.trees import are_traced, strongly_typed
from pdrl.envs import registry

LIMIT = "max_steps_in_episode"


def by_name(params: PyTree) -> dict[str, PyTree]:
    """The fields of `params`."""
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return {field.name: getattr(params, field.name) for field in fields}


def checked(params: PyTree) -> PyTree:
    """A user's parameters with array leaves, and with those that follow from others filled in."""
    arrays = jax.tree.map_with_path(
        lambda path, x: _as_array(jax.tree_util.keystr(path, simple=True, separator="."), x), params
    )
    # A derived parameter that still has its class's default is one that the user did not give.
    given = [
        name
        for name in registry.derivations(params)
        if not are_traced(value := getattr(arrays, name))
        and not np.allclose(value, getattr(type(params), name), atol=0)
    ]
    return derived(arrays, given, by_name(arrays))


def changed(params: PyTree, changes: Mapping[str, PyTree]) -> PyTree:
    """`params` with these values, each of the type that it had."""
    old = by_name(params)
    return dataclasses.replace(params, **{n: _like(n, x, old[n]) for n, x in changes.items()})


def derived(params: PyTree, given: Collection[str], fresh: Collection[str]) -> PyTree:
    """`params` with what follows from the `fresh` ones worked out. `given` ones must agree."""
    for name, (formula, sources) in registry.derivations(params).items():
        if not any(source in fresh for source in (name, *sources)):
            continue
        old, new = getattr(params, name), formula(*(getattr(params, x) for x in sources))
        # What agrees but for rounding is left alone, so that the defaults stay gymnax's own.
        if not are_traced(old, new) and np.allclose(old, new, rtol=1e-6, atol=0):
            continue
        if name in given:
            found = "" if are_traced(old, new) else f", which make it {new:g} and not {old:g}"
            raise ValueError(
                f"{name} follows from {' and '.join(sources)}{found}; set those and leave it out"
            )
        params = dataclasses.replace(params, **{name: _as_array(name, new)})
    return params


def refuse_sizes(sizes: Callable[[PyTree], object], params: PyTree, names: Iterable[str]) -> None:
    """Refuse to change, among traced parameters, one whose value `sizes` needs."""
    known = jax.tree.map(lambda x: np.ones(x.shape, x.dtype) if are_traced(x) else x, params)

    def attempt(name: str) -> None:
        def with_unknown(value: Array) -> None:
            sizes(dataclasses.replace(known, **{name: value}))

        jax.eval_shape(with_unknown, getattr(params, name))

    # Floats are not tried, since a space may hand its bounds to NumPy and still keep its size.
    for name in (n for n in names if jnp.result_type(getattr(params, n)).kind != "f"):
        try:
            attempt(name)
        except TypeError:
            raise TypeError(
                f"{name} fixes the size of a space, so it cannot be set under jit or vmap; set it "
                "outside, or make it an axis of a sweep"
            ) from None


@contextmanager
def naming_shapes() -> Iterator[None]:
    """Say what to do about a parameter that the environment uses as a shape, but lets JAX trace."""
    try:
        yield
    except TypeError as error:
        if found := re.search(r"value of the argument params\.(\w+)", str(error)):
            raise TypeError(
                f"{found[1]} is used as a shape or in Python's control flow, and gymnax traces "
                f"it; declare it as {found[1]} = flax.struct.field(pytree_node=False, default=...)"
            ) from error
        raise


def _as_array(name: str, value: PyTree) -> PyTree:
    """`value` in the width that JAX computes with, which must be able to hold it."""
    if isinstance(value, jax.core.Tracer):
        return strongly_typed(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biufcV":
        raise TypeError(f"{name} must hold numbers of at most 64 bits; got {value!r}")
    return _cast(name, array, jax.dtypes.canonicalize_dtype(array.dtype))


def _cast(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    lost = cast != array if dtype.kind in "biu" else np.isinf(cast) & ~np.isinf(array)
    if lost.any():
        limit = f", at most {np.iinfo(dtype).max:,}" if dtype.kind in "iu" else ""
        raise ValueError(f"{name} must be a valid {dtype}{limit}; got {array}")
    return cast


def _like(name: str, value: PyTree, old: PyTree) -> PyTree:
    """`value` as a parameter that was `old`."""
    if not eqx.is_array(old):
        return _static_like(name, value, old)
    if old.ndim == 0 and jnp.issubdtype(old.dtype, jnp.floating):
        as_real(name, value)
    new = strongly_typed(value) if isinstance(value, jax.core.Tracer) else np.asarray(value)
    if new.shape != old.shape or new.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be {old.dtype} of shape {old.shape}; got {value!r}")
    if isinstance(new, jax.core.Tracer):
        return new.astype(old.dtype)
    if np.isnan(new).any():
        raise ValueError(f"{name} must be a valid {old.dtype}; got {value}")
    if name == LIMIT:
        as_count(name, new)
    return _cast(name, new, old.dtype)


def _static_like(name: str, value: PyTree, old: PyTree) -> PyTree:
    """`value` for a field that is no leaf, as one that gives a shape must be."""
    if not isinstance(old, bool | int | float | str | tuple) or any(
        map(eqx.is_array, jax.tree.leaves(old))
    ):
        raise TypeError(f"{name} is not an array, so pass an (env, params) pair that holds it")
    if are_traced(value):
        raise TypeError(f"{name} fixes the shape of the program, so it cannot be a traced value")
    plain: PyTree = (
        value.tolist() if isinstance(value, np.generic | np.ndarray | jax.Array) else value
    )
    try:
        new = type(old)(plain)
    except (TypeError, ValueError, OverflowError):
        new = None
    if new is None or (list(new) != list(plain) if isinstance(new, tuple) else new != plain):
        raise TypeError(
            f"{name} must be of type {type(old).__name__}, as {old!r} is; got {value!r}"
        )
    if name == LIMIT:
        _cast(name, np.asarray(as_count(name, new)), np.dtype(np.int32))
    return new
