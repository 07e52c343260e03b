"""Files that are whole or absent, whenever the process is killed or the disk fills."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from pdrl.experiments import arrays
from pdrl.experiments.arrays import Arrays

INDEX = "runs.json"
CHECKSUM = "checksum"
UNFINISHED = ".tmp"


class DamagedError(OSError):
    """Stored arrays are not what was written."""


class Part(NamedTuple):
    """Some runs after the same number of iterations, in a folder.

    Each host writes one Orbax checkpoint, a piece. The index is written last, and a folder with
    no index does not count.
    """

    path: Path
    iteration: int
    pieces: list[list[int]]  # the run in each row of each piece

    @classmethod
    def all_in(cls, folder: Path) -> list["Part"]:
        """The complete parts in a folder, oldest first."""
        parts = []
        for path in numbered(folder):
            try:
                parts.append(cls(path, **json.loads((path / INDEX).read_bytes())))
            except (OSError, ValueError):
                continue
        return parts

    @property
    def runs(self) -> np.ndarray:
        """The runs that it holds, in order."""
        return np.unique(np.concatenate(self.pieces))

    def write(self, piece: int, stored: Arrays) -> None:
        """Store one piece."""
        checksum = np.frombuffer(_checksum(stored).encode(), np.uint8)
        try:
            _checkpointer().save(self.path / str(piece), stored | {CHECKSUM: checksum})
        except ValueError as error:  # This is how TensorStore reports a full disk.
            raise OSError(str(error).partition(" [")[0]) from error

    def commit(self) -> None:
        """Make the part count, once all its pieces are stored."""
        write_json(self.path / INDEX, {"iteration": self.iteration, "pieces": self.pieces}, None)

    def read(self, runs: np.ndarray) -> Arrays:
        """The rows of these runs. Pieces that hold none of them are not read."""
        places = {r: (p, i) for p, piece in enumerate(self.pieces) for i, r in enumerate(piece)}
        pieces, rows = np.transpose([places[run] for run in runs])
        found = [arrays.rows(self._piece(p), rows[pieces == p]) for p in np.unique(pieces)]
        if len(found) == 1:
            return found[0]
        order = np.argsort(np.argsort(pieces, kind="stable"))
        return arrays.rows(arrays.concatenate(found), order)

    def _piece(self, piece: int) -> Arrays:
        try:
            stored = _checkpointer().restore(self.path / str(piece))
            intact = stored.pop(CHECKSUM).tobytes() == _checksum(stored).encode()
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax raises all kinds, by which file is torn.
            raise DamagedError(f"{self.path} is damaged") from error
        if not intact:
            raise DamagedError(f"{self.path} is damaged")
        return stored


def numbered(folder: Path) -> list[Path]:
    """The folders of parts, complete or not, oldest first."""
    return sorted((p for p in folder.glob("*") if p.name.isdecimal()), key=lambda p: int(p.name))


def remove(path: Path) -> None:
    """Delete a part, index first, so that what a kill leaves behind does not count."""
    (path / INDEX).unlink(missing_ok=True)
    shutil.rmtree(path)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Replace a file in one step."""
    draft = path.with_name(path.name + UNFINISHED)
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    """Replace a JSON file in one step."""
    write_bytes(path, json.dumps(value, indent=indent).encode())


def write_metrics(path: Path, metrics: xr.Dataset) -> None:
    """Write netCDF 3, which has no 64-bit integers; doubles hold the large ones exactly."""
    large = [n for n, x in metrics.coords.items() if x.dtype.kind == "i" and x.max() >= 2**31]
    doubles = {n: metrics[n].astype(float).assign_attrs(whole=1) for n in large}
    write_bytes(path, metrics.assign_coords(doubles).to_netcdf(engine="scipy"))


def read_metrics(path: Path) -> xr.Dataset:
    """The inverse of `write_metrics`."""
    metrics = xr.load_dataset(path, engine="scipy")
    for name, x in metrics.coords.items():
        if x.attrs.get("whole") or x.dtype.kind in "iO":
            values = x.values.astype(str if x.dtype.kind == "O" else np.int64)
            metrics = metrics.assign_coords({name: (x.dims, values)})
    return metrics


def _checksum(stored: Arrays) -> str:
    return arrays.digest(item for name in sorted(stored) for item in (name, stored[name]))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Each host writes alone, so that any other number of hosts can read what it wrote.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
