"""How the metrics of the iterations between two evaluations become one number each."""

import jax.numpy as jnp
import numpy as np

from pdrl.core.module import Metrics
from pdrl.experience.collector import EPISODES, PER_EPISODE
from pdrl.sweeps.arrays import Arrays


def per_episode(metrics: Arrays) -> list[str]:
    """Those of these metrics that are means over episodes, and so are NaN until one has ended."""
    return [name for name in PER_EPISODE if name in metrics and EPISODES in metrics]


def terms(metrics: Metrics) -> Metrics:
    """What one iteration adds to the sums. A mean over episodes counts once for each of them."""
    return metrics | {
        name: jnp.where(metrics[EPISODES] > 0, metrics[name] * metrics[EPISODES], 0)
        for name in per_episode(metrics)
    }


def means(totals: Arrays, iterations: int) -> Arrays:
    """The means that the sums of `terms` stand for. The number of episodes stays a total."""
    found = {name: total / iterations for name, total in totals.items()}
    for name in per_episode(totals):
        count = found[EPISODES] = totals[EPISODES]
        found[name] = totals[name] / np.where(count > 0, count, np.nan)
    return found
