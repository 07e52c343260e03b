"""Many seeds and settings in one call."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import Progress

from pdrl.algorithms.base import Algorithm
from pdrl.core.settings import as_count
from pdrl.experiments.result import Result
from pdrl.experiments.runner import NEVER, Runner, Runs

CPU_RUNS_PER_DEVICE = 16


def sweep(
    algo: Algorithm,
    seeds: int | Sequence[int] = 1,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    evals: int = 10,
    episodes: int = 16,
) -> Result:
    """Train every seed at every point of a grid of real-valued settings."""
    seeds = list(range(as_count("seeds", seeds))) if np.ndim(seeds) == 0 else list(seeds)
    grid = dict(grid or {})
    algo.check_runnable()
    points = itertools.product(*grid.values())
    algos = [algo.replace(**dict(zip(grid, point, strict=True))) for point in points]
    if len({jax.tree.structure(a) for a in algos}) > 1:
        raise ValueError("grid must hold real-valued settings only")
    columns = zip(*(jax.tree.leaves(a) for a in algos), strict=True)
    varied = {
        i: np.repeat(np.stack(column), len(seeds), axis=0)
        for i, column in enumerate(columns)
        if not all(np.array_equal(leaf, column[0]) for leaf in column)
    }
    runs = Runs(np.tile(np.array(seeds, np.uint32), len(algos)), varied)
    total = len(runs.seeds)
    devices = jax.devices()[:total]
    per_device = math.ceil(total / len(devices))
    if devices[0].platform == "cpu":
        per_device = math.ceil(per_device / math.ceil(per_device / CPU_RUNS_PER_DEVICE))
    size = per_device * len(devices)
    chunks = [
        jax.tree.map(lambda x, at=at: x[np.minimum(np.arange(at, at + size), total - 1)], runs)
        for at in range(0, total, size)
    ]
    runner = Runner(algos[0], chunks[0], as_count("episodes", episodes), devices)
    evals = as_count("evals", evals)
    marks = np.unique([math.ceil(algo.num_iterations * (i + 1) / evals) for i in range(evals)])

    finished = []
    console = Console(stderr=True)
    with Progress(console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(algo.name, total=len(chunks) * algo.num_iterations)
        for chunk in map(runner.place, chunks):
            progress, reports = runner.start(chunk), []
            for first, last in itertools.pairwise([0, *marks]):
                progress, report = runner.evaluate(
                    chunk, runner.train(chunk, progress, first, last)
                )
                report = jax.device_get(report)
                reports.append(
                    {n: x if n == "return" else x / (last - first) for n, x in report.items()}
                )
                bar.advance(task, last - first)
            curves = jax.tree.map(lambda *x: np.stack(x, axis=1), *reports)
            state = progress.state.without_experience()
            finished.append(jax.device_get((curves, progress.diverged_at, state)))
    curves, diverged_at, states = jax.tree.map(lambda *x: np.concatenate(x)[:total], *finished)
    coords = {**grid, "seed": seeds}
    shape = [len(values) for values in coords.values()]
    data = {n: ([*coords, "step"], x.reshape(*shape, -1)) for n, x in curves.items()}
    data["diverged"] = (list(coords), diverged_at.reshape(shape) != NEVER)
    steps = marks.astype(np.int64) * algo.steps_per_iteration
    return Result(xr.Dataset(data, coords | {"step": steps}), algos, states)
