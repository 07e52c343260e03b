"""Statistics over seeds.

They work on scores, in which NaN is a run that has not got that far and is left out, and an
infinity is a run that failed and ranks below every other.
"""

import warnings
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pdrl.core.settings import unknown
from pdrl.experience.collector import PER_EPISODE
from pdrl.sweeps import labels

RESAMPLES = 2000
# The default metric is the first of these that a sweep has. `bellman_residual` is not among them,
# because it is least when the dual has learned nothing.
DEFAULT_METRICS = ("return", "estimated_value_error")
# The metrics of pdrl's own that have a better direction. Of any other, the user is asked.
RETURNS = ("return", "train_return")
ERRORS = (
    *("estimated_value_error", "td_error", "bellman_residual", "tracking_error", "optimality_gap"),
    *("value_error", "relative_error", "dual_error", "exact_residual", "projected_residual"),
    "exact_residual_grad_norm",
)

Position = dict[Hashable, int]  # An index along each axis of a sweep.


class Estimate(NamedTuple):
    """A statistic, and the ends of its bootstrap interval."""

    value: float
    low: float
    high: float


class Best(NamedTuple):
    """The best point of a sweep, chosen on some seeds and scored on the others."""

    settings: dict[str, labels.Label]
    score: Estimate
    chosen_on: list[int]
    scored_on: list[int]


def interquartile_mean(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is left when the top and bottom quarters, rounded down, are dropped."""
    count = x.shape[axis]
    return np.sort(x, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "mean": np.mean,
    "median": np.median,
    "iqm": interquartile_mean,
}


def chosen_metric(metrics: xr.Dataset, metric: str | None, how: str = "metric=") -> str:
    """The metric that was named, or else the default. `how` is the way to name one."""
    names = [str(n) for n, x in metrics.items() if "step" in x.dims and n != "evaluated"]
    if not names:
        raise ValueError("this sweep has not saved an evaluation yet")
    if metric is None:
        metric = next((name for name in DEFAULT_METRICS if name in names), None)
    if metric is None:
        raise ValueError(
            f"this sweep has no {' and no '.join(DEFAULT_METRICS)}, so choose a metric with "
            f"{how} from {', '.join(names)}"
        )
    if metric not in names:
        raise ValueError(unknown("metric", metric, names))
    return metric


def lower_is_better(
    metric: str, minimise: bool | None, how: str = "minimise=True or minimise=False"
) -> bool:
    """What the user says, or else what is known. `how` is the way to say it."""
    if minimise is None and metric not in (*RETURNS, *ERRORS):
        raise ValueError(f"say which way {metric} is better, with {how}")
    if not isinstance(minimise, bool | np.bool_ | None):
        raise TypeError(f"minimise must be True or False; got {minimise!r}")
    return metric in ERRORS if minimise is None else bool(minimise)


def curves(metrics: xr.Dataset, metric: str, minimise: bool | None = None) -> xr.DataArray:
    """The scores at every evaluation. The direction is needed only if a run has failed."""
    values = metrics[metric].astype(float)
    diverged = metrics["diverged_step"] <= metrics["step"]
    # A metric that a run never reports, such as another algorithm's, is absent and not a failure.
    reported = values.notnull().any(["seed", "step"]) | (metric == "return")
    if metric.removesuffix("_metric") in PER_EPISODE:  # These are NaN until an episode has ended.
        reported = values.notnull()
    failed = metrics["evaluated"] & (diverged | (reported & ~np.isfinite(values)))
    if not failed.any():
        return values
    how = "minimise=True or minimise=False, so that the runs that failed can rank last"
    return values.where(~failed, np.inf if lower_is_better(metric, minimise, how) else -np.inf)


def final(metrics: xr.Dataset, metric: str, minimise: bool | None = None) -> xr.DataArray:
    """The scores at the end of training."""
    last = (metrics["evaluated"] * metrics["step"]).argmax("step")
    scores = curves(metrics, metric, minimise).isel(step=last).drop_vars("step")
    return scores.where(metrics["finished"])


def point_estimate(scores: xr.DataArray, statistic: str) -> xr.DataArray:
    """A statistic over the seeds."""
    function = _statistic(statistic)

    def one(x: np.ndarray) -> np.ndarray | float:
        return function(x[~np.isnan(x)]) if not np.isnan(x).all() else np.nan

    return xr.apply_ufunc(one, scores, input_core_dims=[["seed"]], vectorize=True)


def estimate(scores: xr.DataArray, statistic: str, confidence: float = 0.95) -> xr.Dataset:
    """A statistic over the seeds, as "value", with its interval, as "low" and "high"."""
    function = _statistic(statistic)
    parts = xr.apply_ufunc(
        lambda x: _bootstrap(function, [x], confidence),
        scores,
        input_core_dims=[["seed"]],
        output_core_dims=[[], [], []],
        vectorize=True,
    )
    return xr.Dataset(dict(zip(Estimate._fields, parts, strict=True)))


def summary(
    metrics: xr.Dataset, metric: str, minimise: bool | None = None, confidence: float = 0.95
) -> xr.Dataset:
    """For each point: the final scores' statistics, and the counts of runs behind them."""
    scores = final(metrics, metric, minimise)
    table = xr.Dataset({"runs": metrics["finished"].sum("seed")})
    table["diverged"] = metrics["diverged"].sum("seed")
    for name in STATISTICS:
        columns = {"value": name, "low": f"{name}_low", "high": f"{name}_high"}
        table.update(estimate(scores, name, confidence).rename(columns))
    if metric == "return":
        solved = (scores >= metrics["solved_at"]).where(metrics["finished"]).mean("seed")
        table["solved"] = solved.where(metrics["solved_at"].notnull())
    return table


def ranking(scores: xr.DataArray, statistic: str, minimise: bool) -> list[Position]:
    """The positions of the points that have scores, best first."""
    values = point_estimate(scores, statistic)
    order = np.argsort(values.values.ravel() * (1 if minimise else -1), kind="stable")
    cells = list(np.ndindex(values.shape))
    return [dict(zip(values.dims, cells[i], strict=True)) for i in order[: int(values.count())]]


def settings_at(data: xr.DataArray | xr.Dataset, position: Position) -> dict[str, labels.Label]:
    """The labels of one point."""
    coords = data.isel(position).coords
    names = dict.fromkeys([*position, *(name for name, x in coords.items() if not x.ndim)])
    return {str(name): labels.label(coords[name].values[()]) for name in names}


def best(scores: xr.DataArray, statistic: str, minimise: bool, confidence: float = 0.95) -> Best:
    """Choose on the first half of the seeds and score on the rest, so luck is not counted twice."""
    half = scores.sizes["seed"] // 2
    complete = scores.where(scores.notnull().all("seed"))
    choosing, held_out = complete.isel(seed=slice(half)), complete.isel(seed=slice(half, None))
    if not half or not complete.count():
        raise ValueError("choosing the best point needs one that has finished at least 2 seeds")
    position = ranking(choosing, statistic, minimise)[0]
    score = _bootstrap(_statistic(statistic), [held_out.isel(position).values], confidence)
    seeds = (part["seed"].values.tolist() for part in (choosing, held_out))
    return Best(settings_at(scores, position), score, *seeds)


def probability_of_improvement(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The probability that a run of `a` scores higher than a run of `b`. A tie counts as half."""
    from scipy.stats import rankdata

    def probability(a: np.ndarray, b: np.ndarray, axis: int = -1) -> np.ndarray:
        # This uses ranks, because comparing every pair in every resample would fill memory.
        m, n = a.shape[axis], b.shape[axis]
        ranks = rankdata(np.concatenate([a, b], axis), axis=axis).take(range(m), axis)
        return (ranks.sum(axis) - m * (m + 1) / 2) / (m * n)

    return _bootstrap(probability, [np.ravel(a), np.ravel(b)], confidence)


def _statistic(name: str) -> Callable[..., np.ndarray]:
    if name not in STATISTICS:
        raise ValueError(unknown("statistic", name, STATISTICS))
    return STATISTICS[name]


def _bootstrap(
    function: Callable[..., np.ndarray], samples: list[np.ndarray], confidence: float
) -> Estimate:
    """The percentile interval. One run says nothing about spread, so it has none."""
    from scipy.stats import bootstrap

    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1; got {confidence}")
    samples = [x[~np.isnan(x)] for x in samples]
    fewest = min(map(len, samples))
    if fewest < 2:
        return Estimate(float(function(*samples)) if fewest else np.nan, np.nan, np.nan)
    # SciPy's own interval interpolates, which makes NaN of failures, so only its draws are used.
    with warnings.catch_warnings(action="ignore"):
        draws = bootstrap(samples, function, n_resamples=RESAMPLES, method="percentile", rng=0)
    ends = [(1 - confidence) / 2, (1 + confidence) / 2]
    low, high = np.quantile(draws.bootstrap_distribution, ends, method="nearest")
    return Estimate(float(function(*samples)), float(low), float(high))
