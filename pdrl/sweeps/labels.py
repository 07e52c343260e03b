"""How the values of settings appear on axes, in tables and in JSON."""

import functools
import math
import re
from collections.abc import Mapping, Sequence

import jax
import numpy as np
import xarray as xr

from pdrl.core.arguments import is_key
from pdrl.core.module import PyTree
from pdrl.sweeps.printing import printable

Label = str | int | float


def is_plain(value: object) -> bool:
    """Whether `value` is data, as opposed to code."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    if isinstance(value, np.generic | np.ndarray | jax.Array | xr.DataArray):
        return not is_key(value) and value.dtype.kind not in "cV"
    return isinstance(value, str | int | float | None)


def check_metric_name(name: object) -> None:
    """Refuse a name that netCDF or Orbax could not store."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+-]*", name, re.ASCII):
        raise ValueError(f"metrics need names of letters, digits and ' _.+-'; got {name!r}")


def code_name(code: object) -> str:
    """A name for a function or module that is the same in every process."""
    if isinstance(code, functools.partial):
        keywords = ", ".join(f"{name}={label(value)}" for name, value in code.keywords.items())
        return f"{code_name(code.func)}({keywords})"
    return getattr(code, "__name__", type(code).__name__)


def label(value: PyTree) -> Label:
    """A number or a string for `value`. Widths read as "64x64", and code by its name."""
    if not is_plain(value):
        return code_name(value)
    if isinstance(value, tuple | list) or np.ndim(value):
        return "x".join(str(label(item)) for item in value) or "()"
    if value is None or isinstance(value, str):
        return str(value)
    number = np.asarray(value)
    # A float goes through text, so that a float32 0.1 stays 0.1.
    return float(str(number)) if number.dtype.kind == "f" else number.item()


def coordinate(values: Sequence[PyTree]) -> np.ndarray:
    """The labels of `values`: numbers if all are numbers, and strings if not."""
    labels = [label(value) for value in values]
    if any(isinstance(item, str) for item in labels):
        return np.array([str(item) for item in labels])
    # A float32 axis is found by its own values and by Python's floats alike.
    single = all(getattr(value, "dtype", None) == np.float32 for value in values)
    return np.array(labels, np.float32 if single else None)


def matches(labels: np.ndarray, value: PyTree) -> np.ndarray:
    """Which of an axis's labels stand for `value`."""
    wanted = label(value)
    if isinstance(wanted, str) or labels.dtype.kind in "OU":
        return labels.astype(str) == str(wanted)
    exact = labels == wanted
    return exact if exact.any() or labels.dtype.kind != "f" else np.isclose(labels, wanted, 1e-6, 0)


def text(value: PyTree) -> str:
    """A label as people read it. A number is never rounded until it looks like a simpler one."""
    value = label(value)
    if not isinstance(value, float):
        return printable(str(value))
    short = f"{value:g}"
    shown = short.partition("e")[0].replace(".", "").strip("-0")
    return short if len(shown) > 3 or math.isclose(float(short), value) else f"{value:.12g}"


def texts(values: Sequence[PyTree] | np.ndarray) -> list[str]:
    """Labels as people read them, with every digit if it takes more to tell them apart."""
    short, full = [text(x) for x in values], [printable(str(label(x))) for x in values]
    return short if len(set(short)) >= len(set(full)) else full


def caption(settings: Mapping[str, PyTree]) -> str:
    """Settings as one line, such as "pd-q, primal_lr=0.001"."""
    others = [
        f"{text(name)}={text(value)}" for name, value in settings.items() if name != "algorithm"
    ]
    return ", ".join([text(settings["algorithm"]), *others] if "algorithm" in settings else others)
