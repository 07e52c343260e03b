"""The running centre and size of each entry of an observation, which outliers do not disturb."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Num

from pdrl.core.module import Module

# A value is an outlier if it lies this many typical distances from the anchor. For a normal
# distribution that is 26 standard deviations, so ordinary data have none.
OUTLIER_DISTANCE = 50.0
# A relative difference smaller than this is the rounding error of a constant.
ROUNDING = 1e-6

PerEntry = Float[Array, " *shape"]


class Moments(Module):
    """Running statistics for each entry of one array of the observation.

    Outliers cannot be found with the mean and the variance, which they spoil. They are found with
    the geometric mean of the distances from an ordinary value, which they hardly move.

    Attributes:
        mean: The mean of the values that are not outliers.
        variance: Their variance.
        count: Their number.
        anchor: The observed value nearest to the mean. Being observed, it is at a distance of
            exactly 0 from an entry's resting value, such as a dark pixel's.
        log_distance: The mean logarithm of the distances from the anchor that are not 0.
        distances: The number of those distances.
    """

    mean: PerEntry
    variance: PerEntry
    count: PerEntry
    anchor: PerEntry
    log_distance: PerEntry
    distances: PerEntry

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "Moments":
        """The statistics of no data."""
        return cls(*(jnp.zeros(shape) for _ in range(6)))

    @property
    def scale(self) -> PerEntry:
        """The standard deviation or the typical distance, whichever is larger.

        The typical distance is the larger for an entry that seldom changes, which dividing by its
        standard deviation would magnify. An entry that has never changed has a scale of 1.
        """
        typical = jnp.where(self.distances > 0, jnp.exp(self.log_distance), 0)
        scale = jnp.maximum(jnp.sqrt(self.variance), typical)
        return jnp.where(scale > ROUNDING * jnp.abs(self.mean), scale, 1)

    def update(self, batch: Num[Array, "..."]) -> "Moments":
        """Take in a batch with any leading axes."""
        rows = batch.astype(self.mean.dtype).reshape(-1, *self.mean.shape)
        anchor = self._nearest_to_mean(rows)
        distance = jnp.minimum(jnp.abs(rows - anchor), jnp.finfo(rows.dtype).max)
        differs = distance > ROUNDING * jnp.abs(anchor)
        distances = self.distances + differs.sum(0)
        surprise = jnp.sum(jnp.log(distance) - self.log_distance, 0, where=differs)
        log_distance = self.log_distance + surprise / jnp.maximum(distances, 1)
        reach = OUTLIER_DISTANCE * jnp.exp(log_distance)

        # An outlier among the very first values cannot be told from the others. Once it can, the
        # moments that it spoiled start again.
        sound = jnp.sqrt(self.variance) + jnp.abs(self.mean - anchor) <= reach
        old_count, old_variance = (jnp.where(sound, x, 0) for x in (self.count, self.variance))
        old_mean = jnp.where(old_count > 0, self.mean, anchor)

        ordinary = ~differs | (distance <= reach)
        count = old_count + ordinary.sum(0)
        weight = 1 / jnp.maximum(count, 1)
        mean = old_mean + weight * jnp.sum(rows - old_mean, 0, where=ordinary)
        spread = jnp.sum((rows - old_mean) * (rows - mean), 0, where=ordinary)
        # Unlike a ratio of counts, this share stays right once a count is too large to grow.
        kept = 1 - weight * ordinary.sum(0)
        variance = jnp.nan_to_num(kept * old_variance + weight * spread)
        return Moments(mean, jnp.maximum(variance, 0), count, anchor, log_distance, distances)

    def _nearest_to_mean(self, rows: Float[Array, "rows *shape"]) -> PerEntry:
        """For each entry, whichever of the anchor and these rows is nearest to the mean."""
        started = self.count > 0
        mean = jnp.where(started, self.mean, jnp.sum(rows / len(rows), 0))
        gaps = jnp.abs(rows - mean)
        gap = gaps.min(0)
        nearest = jnp.max(rows, 0, where=gaps <= gap, initial=-jnp.inf)
        return jnp.where(started & (jnp.abs(self.anchor - mean) <= gap), self.anchor, nearest)
