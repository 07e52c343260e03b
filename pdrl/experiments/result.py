"""What a sweep returns."""

import dataclasses
from typing import Any

import xarray as xr

from pdrl.algorithms.base import Algorithm


@dataclasses.dataclass
class Result:
    """Labelled metrics, and each run's final state."""

    metrics: xr.Dataset
    algos: list[Algorithm]
    states: Any
