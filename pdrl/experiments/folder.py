"""A sweep's output folder: who may write there, and which checkpoints it keeps."""

import contextlib
import importlib.metadata
import json
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import xarray as xr

from pdrl.experiments import storage
from pdrl.experiments.arrays import Arrays, digest
from pdrl.experiments.chunks import Layout
from pdrl.experiments.description import Json, difference
from pdrl.experiments.devices import is_leader, joined, together
from pdrl.experiments.storage import Part

FORMAT = 1
MANIFEST = "experiment.json"
METRICS = "metrics.nc"
POLICIES = "policies"
CHECKPOINTS = "checkpoints"
LOCK = ".lock"
LIBRARIES = ("pdrl", "jax", "jaxlib", "equinox", "optax", "gymnax", "orbax-checkpoint", "numpy")
KEPT = 2  # checkpoints of each run, so that a torn one has another behind it

PathLike = str | os.PathLike[str]


def as_path(folder: PathLike) -> Path:
    """A folder's absolute path, which is what Orbax needs."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"a folder must be a string or a path; got {folder!r}")
    if "://" in str(folder) or not str(folder):
        raise ValueError(f"a folder must be a path on a mounted file system; got {folder!r}")
    return Path(folder).expanduser().resolve()


def default_path(description: Json, env: str) -> Path:
    """A folder under ./runs that is this experiment's alone, so that repeating it resumes."""
    algos = description["algorithms"]
    identity = digest([json.dumps(description, sort_keys=True)])[:8]
    return Path("runs", "_".join([*(algo["name"] for algo in algos), env, identity]))


def versions() -> dict[str, str]:
    """The installed versions of the libraries that results depend on."""
    return {name: importlib.metadata.version(name) for name in LIBRARIES}


def read_manifest(path: Path) -> Json:
    """The contents of a folder's `experiment.json`."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        version = manifest["pdrl_format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise ValueError(f"{path} holds no sweep: it has no {MANIFEST} that pdrl wrote") from None
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this pdrl reads format {FORMAT}")
    return manifest


@contextlib.contextmanager
def claim(path: Path, description: Json) -> Iterator["Folder"]:
    """Hold a folder for one experiment. One that is in other use is refused, and left as it is."""
    with contextlib.ExitStack() as stack:
        with together(ValueError):
            if is_leader():
                _lock(path, description, stack)
        with together(ValueError):
            if not (path / MANIFEST).exists():
                raise ValueError(f"out must be on a file system that all hosts share; got {path}")
            folder = Folder(path)
        try:
            yield folder
        except ValueError:
            # Refused before any training, as for lack of memory, so free it for the next try.
            if is_leader() and not folder.manifest["chunks"]:
                for name in (METRICS, MANIFEST):
                    (path / name).unlink(missing_ok=True)
            raise


class Folder:
    """A claimed folder. Every host makes the same calls, and the leader alone commits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.policies = Part.all_in(path / POLICIES)
        self.checkpoints = Part.all_in(path / CHECKPOINTS)
        used = [*storage.numbered(path / POLICIES), *storage.numbered(path / CHECKPOINTS)]
        self._serial = max((int(p.name) for p in used), default=0)

    def layout(self, group: int) -> Layout | None:
        """The chunks in which a group was last trained."""
        recorded = self.manifest["chunks"].get(str(group))
        return recorded and Layout(**recorded)

    def record_layout(self, group: int, layout: Layout) -> None:
        """Note the chunks in which a group is trained. Results can differ in rounding with them."""
        self.manifest["chunks"][str(group)] = layout._asdict()
        with self._writing():
            if is_leader():
                storage.write_json(self.path / MANIFEST, self.manifest)

    def checkpoint_of(self, runs: np.ndarray) -> Part | None:
        """The newest checkpoint that holds any of these runs."""
        return next((p for p in reversed(self.checkpoints) if np.isin(p.runs, runs).any()), None)

    def read(self, part: Part, runs: np.ndarray) -> Arrays | None:
        """Rows of a part, or None if it is damaged. Then it is no longer used."""
        try:
            with together(storage.DamagedError):
                stored = part.read(runs)
        except storage.DamagedError:
            warnings.warn(f"{part.path} is damaged, so its work is done again", stacklevel=2)
            (self.policies if part in self.policies else self.checkpoints).remove(part)
            if is_leader():  # Set aside and not deleted, in case the fault lay in the reading.
                part.path.rename(f"{part.path}.damaged-{int(time.time())}")
            return None
        return stored

    def save_policies(self, runs: np.ndarray, iteration: int, stored: Arrays) -> None:
        """Store finished runs, of which every host has a copy."""
        self.policies.append(self._save(POLICIES, runs, iteration, storage.sealed(stored)))

    def save_checkpoint(
        self, runs: np.ndarray, iteration: int, share: Arrays, devices: int
    ) -> None:
        """Store runs that are still in training, of which this host has a share on `devices`."""
        stored = joined(storage.sealed(share), devices)
        self.checkpoints.append(self._save(CHECKPOINTS, runs, iteration, stored))

    def publish(self, metrics: xr.Dataset) -> None:
        """Delete the parts that nothing needs any more, and write the metrics."""
        copies = np.zeros(metrics["finished"].size, int)
        for part in self.policies:
            copies[part.runs] = KEPT
        for part in self.checkpoints[::-1]:
            if (copies[part.runs] >= KEPT).all():
                self.checkpoints.remove(part)
            copies[part.runs] += 1
        with self._writing():
            if is_leader():
                self._tidy()
                storage.write_metrics(self.path / METRICS, metrics)

    def _save(self, kind: str, runs: np.ndarray, iteration: int, stored: Arrays) -> Part:
        self._serial += 1
        part = Part(self.path / kind / f"{self._serial:06}", iteration, runs.tolist())
        with self._writing():
            part.write(stored)
            if is_leader():
                part.commit()
        return part

    def _tidy(self) -> None:
        needed = {part.path for part in (*self.policies, *self.checkpoints)}
        for kind in (POLICIES, CHECKPOINTS):
            for path in set(storage.numbered(self.path / kind)) - needed:
                storage.remove(path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with together(OSError):
                yield
        except OSError as error:
            raise OSError(
                f"could not write to {self.path}: {error}. What was saved before is intact, and "
                "the same call resumes from it"
            ) from error


def _lock(path: Path, description: Json, stack: contextlib.ExitStack) -> None:
    try:
        _is_new(path, description)  # Before the lock, whose file would be a change.
        path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(filelock.FileLock(path / LOCK, timeout=0))
        if _is_new(path, description):
            head = {"pdrl_format": FORMAT, "versions": versions(), "chunks": {}}
            storage.write_json(path / MANIFEST, head | {"experiment": description})
    except filelock.Timeout:
        raise ValueError(f"{path} holds a sweep that is still running") from None
    except OSError as error:
        raise ValueError(f"{path} cannot be used as the output folder: {error.strerror}") from None


def _is_new(path: Path, description: Json) -> bool:
    """Whether the folder is free. It is refused unless it is that, or holds this experiment."""
    names = set(os.listdir(path) if path.exists() else ()) - {LOCK, MANIFEST + storage.UNFINISHED}
    if not names:
        return True
    if MANIFEST not in names:
        raise ValueError(f"{path} holds other files, such as {min(names)}; choose another folder")
    manifest = read_manifest(path)
    if manifest["experiment"] != json.loads(json.dumps(description)):
        reason = _reason(manifest, description)
        raise ValueError(f"{path} holds another experiment: {reason}; choose another folder")
    return False


def _reason(manifest: Json, description: Any) -> str:
    stored = {key: value for key, value in manifest["experiment"].items() if key != "programs"}
    return (
        difference(stored, description)
        or difference(manifest["versions"], versions())
        or "its code computes something else (a network, policy, optimiser, environment or metric)"
    )
