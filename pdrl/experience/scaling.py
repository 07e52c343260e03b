"""Bringing observations and rewards to about unit size, whatever units the task uses."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pdrl.core.module import Metrics, Module, PyTree, Scalar
from pdrl.core.settings import Configured, Real, flag, real
from pdrl.core.transition import Transition
from pdrl.envs.observations import Observations
from pdrl.experience.moments import Moments

# Observations pass unchanged up to this many standard deviations, and grow as a logarithm beyond.
LINEAR_RANGE = 4.0
# The unit is this many times the mean size of a reward if that is less than the largest, so that a
# rare large reward does not make all the others too small to learn from.
UNIT_CEILING = 6.0
# A typical value is at most this many units, since a network takes too long to reach a larger one.
LARGEST_VALUE = 100.0
# The unit changes only by this factor or more. It therefore stops changing once the statistics
# settle, which the convergence theorem needs.
UNIT_SLACK = 1.25


class RewardSizes(Module):
    """Running statistics of the sizes of rewards.

    Attributes:
        largest: The largest size.
        mean: The mean size of the rewards that were not 0.
        root_mean_square: The same rewards' root mean square.
        count: Their number.
        horizons: The sum of 1 - discount over all steps, which is how many horizons they make.
    """

    largest: Scalar
    mean: Scalar
    root_mean_square: Scalar
    count: Scalar
    horizons: Scalar

    def update(self, batch: Transition) -> "RewardSizes":
        """Take in a batch."""
        sizes = jnp.abs(batch.reward)
        count = self.count + jnp.count_nonzero(sizes)
        mean = self.mean + jnp.sum(sizes - self.mean, where=sizes > 0) / jnp.maximum(count, 1)
        horizons = self.horizons + jnp.sum(1 - batch.discount)
        largest = jnp.maximum(self.largest, sizes.max())
        # Squares are taken relative to the largest, so that they neither overflow nor vanish.
        safe = jnp.where(largest > 0, largest, 1)
        squares = self.count * (self.root_mean_square / safe) ** 2 + jnp.sum((sizes / safe) ** 2)
        root_mean_square = safe * jnp.sqrt(squares / jnp.maximum(count, 1))
        return RewardSizes(largest, mean, root_mean_square, count, horizons)

    @property
    def unit(self) -> Scalar:
        """The size of a large reward that is not a rare one, or more if the horizon is long."""
        # The mean alone is too small for the network to reach the value of a rare goal.
        reward = jnp.clip(UNIT_CEILING * self.mean, self.root_mean_square, self.largest)
        value = self.mean * (self.count / jnp.maximum(self.horizons, 1))
        return jnp.maximum(reward, value / LARGEST_VALUE)


class ScalingState(Module):
    """What stands between an environment's units and the networks'. It is part of the policy.

    Attributes:
        moments: One entry for each leaf of the observation; None passes the leaf as it is.
        tails: The size beyond which a standardised observation is squashed, and the factor on the
            logarithm that it then follows. A factor of 0 clips it.
        rewards: The sizes of the rewards so far, if rewards are normalised.
        reward_unit: The unit of reward, or 0 until there is one.
        reward_factor: Networks see rewards, and give values, times this.
    """

    moments: tuple[Moments | None, ...]
    tails: Float[Array, "2"]
    rewards: RewardSizes | None
    reward_unit: Scalar
    reward_factor: Scalar

    def growth_since(self, earlier: "ScalingState") -> Scalar:
        """The factor on a network's outputs that keeps their meaning under the new unit.

        Before the first reward there is no unit, and the outputs have no meaning to keep.
        """
        is_first_unit = (earlier.reward_unit == 0) & (self.reward_unit > 0)
        return jnp.where(is_first_unit, 1, self.reward_factor / earlier.reward_factor)

    def obs(self, obs: PyTree) -> PyTree:
        """An observation, or a batch of them, as the networks see it."""
        leaves, structure = jax.tree.flatten(obs)
        scaled = [
            self._squashed((x - moments.mean) * (1 / moments.scale)) if moments else x
            for moments, x in zip(self.moments, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, scaled)

    def transition(self, raw: Transition) -> Transition:
        """A batch as the networks see it."""
        return raw._replace(
            obs=self.obs(raw.obs),
            reward=raw.reward * self.reward_factor,
            next_obs=self.obs(raw.next_obs),
            raw_next_obs=raw.next_obs,
            reward_factor=jnp.full_like(raw.reward, self.reward_factor),
        )

    def in_task_units(self, metrics: Metrics, powers: dict[str, int]) -> Metrics:
        """Metrics with the scaling of rewards undone. Each has that unit to its entry's power."""
        return {name: x / self.reward_factor ** powers.get(name, 0) for name, x in metrics.items()}

    def _squashed(self, x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
        """`x` with its tails drawn in. Far values keep their order, which a clip would lose."""
        linear_range, slope = self.tails
        inner = jnp.clip(x, -linear_range, linear_range)
        excess = jnp.minimum(jnp.abs(x - inner), jnp.finfo(x.dtype).max)
        return inner + jnp.copysign(slope * jnp.log(1 + excess), x)


class Scaling(Configured):
    """Keeps a `ScalingState` up to date. Every algorithm scales by this one rule.

    Attributes:
        normalise_obs: Standardise each entry of the observation, unless it names a category.
        normalise_rewards: Divide rewards by a unit that follows their sizes.
        reward_scale: A further, constant factor on rewards.
    """

    normalise_obs: bool = flag(True, "standardise observations by running statistics")
    normalise_rewards: bool = flag(True, "divide rewards by a running, robust unit")
    reward_scale: Real = real(1.0, "factor on the rewards that networks see", positive=True)

    def init(self, observations: Observations) -> ScalingState:
        """The scaling before any data, for observations such as `collector.task.observations`."""
        moments = tuple(
            Moments.start(leaf.shape) if self.normalise_obs and not categories else None
            for leaf, categories in zip(observations.leaves, observations.categories, strict=True)
        )
        sizes = RewardSizes(*(jnp.zeros(()) for _ in range(5)))
        return ScalingState(
            moments,
            tails=jnp.array([LINEAR_RANGE, 1], float),
            rewards=sizes if self.normalise_rewards else None,
            reward_unit=jnp.zeros(()),
            reward_factor=jnp.ones(()) * self.reward_scale,
        )

    def update(self, state: ScalingState, raw: Transition, least_unit: Real = 0.0) -> ScalingState:
        """Take in a batch in the environment's units.

        The unit of reward may change. To keep what a network has learned, multiply its outputs by
        `growth_since` of the state before, as `pdrl.scale_outputs` does.
        """
        moments = tuple(
            old and old.update(leaf)
            for old, leaf in zip(state.moments, jax.tree.leaves(raw.obs), strict=True)
        )
        sizes, unit = state.rewards, state.reward_unit
        if sizes is not None:
            sizes = sizes.update(raw)
            wanted = jnp.maximum(sizes.unit, least_unit)
            moved = (wanted > unit * UNIT_SLACK) | (unit > wanted * UNIT_SLACK)
            unit = jnp.where(moved, wanted, unit)
        return self.with_factor(
            dataclasses.replace(state, moments=moments, rewards=sizes, reward_unit=unit)
        )

    def with_factor(self, state: ScalingState) -> ScalingState:
        """`state`, with the `reward_factor` that its unit and this `reward_scale` make."""
        unit = jnp.where(state.reward_unit > 0, state.reward_unit, 1)
        return dataclasses.replace(state, reward_factor=self.reward_scale / unit)
