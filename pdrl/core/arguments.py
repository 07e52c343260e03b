"""Catching a key or a state that is of the wrong kind, or in the wrong place in a call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


def guarded(function: F) -> F:
    """`function`, with its `key` checked, and its `state` against the class that annotates it."""
    parameters = inspect.signature(function).parameters
    shown = ", ".join(n for n, p in parameters.items() if n != "self" and p.default is p.empty)
    usage = f"{function.__qualname__.removesuffix('.__init__').rpartition('.')[2]}({shown})"
    state_class = parameters["state"].annotation if "state" in parameters else Any

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        if (key := given.get("key")) is not None and not _is_one_key(key):
            raise TypeError(
                f"key must be one random key, such as jax.random.key(0), or several under "
                f"jax.vmap; got {_kind(key)}. The call is {usage}"
            )
        if (
            "state" in given
            and state_class is not Any
            and not isinstance(given["state"], state_class)
        ):
            raise TypeError(
                "state must come from init, from step (which returns state, metrics) or from a "
                f"sweep's result.state(...); got {_kind(given['state'])}. The call is {usage}"
            )
        return function(*args, **kwargs)

    return cast(F, call)


def side_key(key: jax.Array) -> jax.Array:
    """A key that is independent of all that is drawn or split from `key`.

    Unlike a split, it costs nothing when it goes unused, as a greedy policy leaves it.
    """
    return jax.random.fold_in(key, np.uint32(2**32 - 1))


def is_key(value: Any) -> bool:
    """Whether `value` is an array of typed random keys, or the shape of one."""
    return isinstance(value, jax.Array | jax.ShapeDtypeStruct) and jnp.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )


def _is_one_key(value: Any) -> bool:
    if is_key(value):
        return value.ndim == 0
    return getattr(value, "dtype", None) == jnp.uint32 and value.ndim == 1  # An old-style key.


def _kind(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of {value.dtype} with shape {value.shape}"
    return type(value).__name__
