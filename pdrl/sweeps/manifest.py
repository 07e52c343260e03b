"""`experiment.json`: which experiment a folder holds, and what wrote it."""

import importlib.metadata
import json
from pathlib import Path

import jax

from pdrl.sweeps import storage
from pdrl.sweeps.description import difference
from pdrl.sweeps.storage import MANIFEST, DamagedError, Json

FORMAT = 2
LIBRARIES = ("pdrl", "jax", "jaxlib", "equinox", "optax", "gymnax", "orbax-checkpoint", "numpy")
# A format 1 manifest has no checksum, so its experiment is checked for these lists.
LISTS = ("axes", "algorithms", "points", "seeds", "programs")


def start(path: Path, description: Json) -> None:
    """Mark a folder as this experiment's."""
    head = {"pdrl_format": FORMAT, "versions": _versions(), "float64": _float64(), "chunks": {}}
    storage.write_json(path / MANIFEST, head | {"experiment": json.loads(json.dumps(description))})


def read(path: Path) -> Json:
    """A folder's manifest, in any format up to the present one."""
    try:
        manifest = storage.read_json(path / MANIFEST)
    except (FileNotFoundError, NotADirectoryError):
        manifest = {}
    version = manifest.get("pdrl_format")
    if version is None:
        raise ValueError(f"{path} holds no sweep: it has no {MANIFEST} that pdrl wrote")
    if version not in range(1, FORMAT + 1):
        raise ValueError(
            f"{path / MANIFEST} has format {version!r}, and this pdrl reads formats 1 to {FORMAT}"
        )
    if version > 1 or storage.CHECKSUM in manifest:
        storage.check_json(path / MANIFEST, manifest)
    experiment = manifest.get("experiment")
    for key, kind in [("grid", dict), *((name, list) for name in LISTS)]:
        if not isinstance(experiment, dict) or not isinstance(experiment.get(key), kind):
            raise DamagedError(f"{path / MANIFEST} is damaged: its experiment has no {key}")
    return manifest


def is_current(manifest: Json) -> bool:
    """Whether the folder was written by the libraries that are installed, pdrl among them."""
    return manifest["pdrl_format"] == FORMAT and manifest["versions"] == _versions()


def other_precision(manifest: Json) -> str | None:
    """In words, how the folder's precision differs from JAX's present one, if it does."""
    stored = manifest.get("float64", False)
    if stored == _float64():
        return None
    return f"it was trained in float{64 if stored else 32}, with JAX_ENABLE_X64={stored:d}"


def why_not_resumable(manifest: Json, description: Json) -> str | None:
    """In words, why this experiment cannot be resumed in the folder, if it cannot."""
    if manifest["pdrl_format"] < FORMAT:
        return "an earlier pdrl wrote it, whose training computed something else"
    if manifest["experiment"] == json.loads(json.dumps(description)):
        return None
    stored = {key: value for key, value in manifest["experiment"].items() if key != "programs"}
    return (
        other_precision(manifest)
        or difference(stored, description)
        or difference(manifest["versions"], _versions())
        or "its code computes something else (a network, policy, optimiser, environment or metric)"
    )


def _versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in LIBRARIES}


def _float64() -> bool:
    return jax.dtypes.canonicalize_dtype(float).itemsize == 8
