"""The final states in a folder, read when they are asked for."""

from pathlib import Path

import numpy as np
import xarray as xr

from pdrl.sweeps import arrays, parts
from pdrl.sweeps.arrays import Arrays
from pdrl.sweeps.record import CURVE, states_in
from pdrl.sweeps.storage import INDEX, METRICS, POLICIES, DamagedError


class FinishedRuns:
    """Reads a folder of this format, which holds these metrics. It changes nothing there."""

    def __init__(self, path: Path, version: int, metrics: xr.Dataset) -> None:
        self._path = path
        self._metrics = metrics.copy(deep=True)  # The user may change the result's own.
        self._parts, self._damaged = parts.list_parts(path / POLICIES, version)
        self._places = {run: part for part in self._parts for run in part.rows}
        self._last: tuple[parts.Part, Arrays] | None = None

    def state(self, run: int) -> Arrays:
        """One run's state."""
        if run not in self._places:
            raise next(iter(self._damaged.values()), None) or DamagedError(
                f"no {INDEX} under {self._path / POLICIES} lists run {run}, which has finished"
            )
        part = self._places[run]
        if self._last is None or self._last[0] is not part:
            self._last = part, part.read(part.runs)
        stored = arrays.rows(self._last[1], np.searchsorted(part.runs, run))
        if not self._has_curves(run, stored):
            raise DamagedError(
                f"{part.path / INDEX} is damaged or belongs elsewhere: the row that it gives for "
                f"run {run} does not have that run's results in {METRICS}"
            )
        return states_in(stored)

    def _has_curves(self, run: int, stored: Arrays) -> bool:
        """Whether the row is this run's. In format 1 nothing else ties a row to its run."""
        finished = self._metrics["finished"]
        position = dict(zip(finished.dims, np.unravel_index(run, finished.shape), strict=True))
        own = self._metrics.isel(position)
        own = own.isel(step=own["evaluated"].values)
        return all(
            np.array_equal(curve, stored[f"{CURVE}{name}"][: curve.size], equal_nan=True)
            for name, curve in own.items()
            if f"{CURVE}{name}" in stored
        )
