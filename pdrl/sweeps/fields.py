"""Reading and changing the fields of a user's module by dotted name."""

import collections
import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from pdrl.core.arguments import is_key
from pdrl.core.module import PyTree
from pdrl.core.settings import as_count, as_real, unknown


def children(node: PyTree) -> dict[str, PyTree]:
    """The fields of a module, dataclass or named tuple, or a dict's entries. Others have none."""
    if _is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, tuple) and hasattr(node, "_asdict"):
        return node._asdict()
    return node if isinstance(node, dict) and all(isinstance(key, str) for key in node) else {}


def by_name(node: PyTree, prefix: str = "") -> dict[str, PyTree]:
    """Every field at every depth."""
    found: dict[str, PyTree] = {}
    for name, child in children(node).items():
        found |= {prefix + name: child} | by_name(child, f"{prefix}{name}.")
    return found


def replaced(node: PyTree, given: Mapping[str, PyTree], prefix: str = "") -> PyTree:
    """A copy with other values. A module's fields change together, so its checks see them all."""
    own = children(node)
    declared = {f.name: f for f in dataclasses.fields(node)} if _is_dataclass(node) else {}
    types = {name: field.type for name, field in declared.items()}
    changes, nested = {}, collections.defaultdict[str, dict[str, PyTree]](dict)
    for name, value in given.items():
        head, _, rest = (name, "", "") if name in own else str(name).partition(".")
        if head not in own:
            raise ValueError(
                unknown("field", f"{prefix}{name}", by_name(node, prefix) or [prefix[:-1]])
            )
        if head in declared and not declared[head].init:
            raise ValueError(f"{prefix}{head} is worked out from other fields, so sweep those")
        if rest:
            nested[head][rest] = value
        else:
            changes[head] = _like(prefix + head, value, own[head], types.get(head))
    for head, inner in nested.items():
        changes[head] = replaced(changes.get(head, own[head]), inner, f"{prefix}{head}.")
    return _with_children(node, changes) if changes else node


def _with_children(node: PyTree, changes: dict[str, PyTree]) -> PyTree:
    if not _is_dataclass(node):
        return node | changes if isinstance(node, dict) else node._replace(**changes)
    if node.__dataclass_params__.init:
        return dataclasses.replace(node, **changes)
    # A constructor of the user's own need not take the fields, so it cannot be called again.
    changed = copy.copy(node)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    if hasattr(changed, "__check_init__"):
        changed.__check_init__()
    return changed


def _is_dataclass(node: object) -> bool:
    return dataclasses.is_dataclass(node) and not isinstance(node, type)


def _like(name: str, value: Any, old: Any, declared: object) -> Any:
    """`value` as the kind of thing that the field holds, so that 1 and 0.5 share a program."""
    if is_key(value) or value is None:
        return value
    if eqx.is_array(old) and not isinstance(old, float):
        array = np.asarray(value)
        if not np.can_cast(array.dtype, old.dtype, "same_kind"):
            raise TypeError(f"{name} must be an array of {old.dtype}; got {value!r}")
        return array.astype(old.dtype)
    if isinstance(value, np.generic | np.ndarray | jax.Array) and not value.ndim:
        value = value.item()
    if declared in (int, "int") and not isinstance(value, bool):
        return as_count(name, value, low=-(2**63))
    if declared in (float, "float") or (isinstance(old, float) and isinstance(value, int)):
        as_real(name, value)  # This refuses what is not one number.
        return float(value)
    if isinstance(old, tuple) and isinstance(value, list | np.ndarray):
        return tuple(value.tolist() if isinstance(value, np.ndarray) else value)
    return value
