"""Some runs at one iteration, stored so that damage can be told from a read that failed."""

import os
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdrl.sweeps import array_store, storage
from pdrl.sweeps.arrays import Arrays
from pdrl.sweeps.storage import CHECKSUM, INDEX, DamagedError

ARRAYS = "arrays"


class Part(NamedTuple):
    """Some runs after the same number of iterations: their arrays and an index.

    The index is written last, and a folder with no index does not count.
    """

    path: Path
    iteration: int
    rows: list[int]  # the run in each row of the arrays
    files: dict[str, int] | None  # their checksums, as the index gave them; format 1 has none

    @property
    def runs(self) -> np.ndarray:
        """The runs that it holds, in order."""
        return np.unique(self.rows)

    def with_checksums(self, runs: np.ndarray, stored: Arrays) -> Arrays:
        """The rows of these runs, with a checksum for each."""
        return stored | {CHECKSUM: self._checksums(runs, stored)}

    def write(self, stored: Arrays) -> None:
        """Store arrays from `with_checksums`. Every host must call this."""
        array_store.write(self.path / ARRAYS, stored)

    def commit(self) -> None:
        """Make the part count, once its arrays have been read back."""
        paths = sorted(path for path in (self.path / ARRAYS).rglob("*") if path.is_file())
        files = {p.relative_to(self.path).as_posix(): storage.file_checksum(p) for p in paths}
        index = {"iteration": self.iteration, "rows": self.rows, "files": files}
        storage.write_json(self.path / INDEX, index, None)

    def read(self, runs: np.ndarray) -> Arrays:
        """The rows of these runs. Only a file that fails its checksum gives a `DamagedError`."""
        row_of = {run: row for row, run in enumerate(self.rows)}
        return self.read_rows([row_of[run] for run in runs])

    def read_rows(self, rows: list[int]) -> Arrays:
        """The same, by position in the arrays."""
        try:
            stored = array_store.read(self._store, rows)
            if CHECKSUM not in stored or len(stored) == 1:
                raise OSError("no arrays were found")
            recorded = stored.pop(CHECKSUM)
            if not np.array_equal(recorded, self._checksums(np.take(self.rows, rows), stored)):
                raise OSError("the rows that were read are not those that were written")
        except OSError as error:
            self._check_files()
            raise OSError(f"could not read {self.path / ARRAYS}: {error}") from error
        return stored

    @property
    def _store(self) -> Path:
        # Where a path held a bracket, format 1 never merged the first host's arrays into the whole.
        path = self.path / ARRAYS
        unmerged = self.files is None and not (path / "manifest.ocdbt").exists()
        return path / "ocdbt.process_0" if unmerged else path

    def _checksums(self, runs: np.ndarray, stored: Arrays) -> np.ndarray:
        # Each checksum starts from its run and iteration, so that no row can pass for another.
        labels = ("" if self.files is None else f"{run} {self.iteration}" for run in runs)
        sums = [zlib.crc32(label.encode()) for label in labels]
        for name in sorted(stored):
            column = np.asarray(stored[name])
            sums = [zlib.crc32(row.tobytes(), crc) for row, crc in zip(column, sums, strict=True)]
        return np.array(sums, np.uint32)

    def _check_files(self) -> None:
        """Raise an error that names the file at fault, if there is one."""
        missing = []
        for name, recorded in (self.files or {}).items():
            try:
                if storage.file_checksum(self.path / name) != recorded:
                    raise DamagedError(f"{self.path / name} is damaged: it fails its checksum")
            except FileNotFoundError:
                missing.append(self.path / name)
            except OSError as error:
                if error.errno:
                    error.filename = str(self.path / name)
                raise
        if missing:  # A copy may still be on its way, so this is no proof of damage.
            raise FileNotFoundError(
                f"{missing[0]} is missing; put it back, or delete {self.path} and run the sweep "
                "to do that work again"
            )


def list_parts(folder: Path, version: int) -> tuple[list[Part], dict[Path, DamagedError]]:
    """The complete parts in a folder of this format, oldest first, and those with a bad index."""
    parts, damaged = [], {}
    for path in numbered(folder):
        try:
            parts.append(_indexed(path, version))
        except FileNotFoundError:
            continue
        except DamagedError as error:
            damaged[path] = error
    return parts, damaged


def numbered(folder: Path) -> list[Path]:
    """The folders of parts, complete or not, oldest first."""
    try:
        names = os.listdir(folder)  # Unlike glob, this does not pass off an error as no files.
    except FileNotFoundError:
        return []
    return [folder / name for name in sorted(filter(str.isdecimal, names), key=int)]


def remove(path: Path) -> None:
    """Delete a part, index first, so that what a kill leaves behind does not count."""
    (path / INDEX).unlink(missing_ok=True)
    shutil.rmtree(path)


def _indexed(path: Path, version: int) -> Part:
    index = storage.read_json(path / INDEX)
    if version > 1:
        storage.check_json(path / INDEX, index)
        return Part(path, index["iteration"], index["rows"], index["files"])
    rows = index.get("rows")
    if not isinstance(rows, list) or not rows or any(type(run) is not int for run in rows):
        raise DamagedError(f"{path / INDEX} is damaged: its rows are not a list of runs")
    return Part(path, index.get("iteration", 0), rows, None)
