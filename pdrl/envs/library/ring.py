"""A task with a continuous state, whose values a fine grid gives almost exactly."""

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from pdrl.core.module import PyTree
from pdrl.core.settings import Real, real
from pdrl.envs.finite import Position
from pdrl.envs.mdp import FiniteMDP, Griddable

GRID_POINTS = 256


class RingParams(Griddable):
    """A point on a circle of length 1 moves `stride` down or up, plus Gaussian noise.

    The grid is the trapezoid rule on a smooth periodic function. With noise of at least a few
    grid cells, its error is below float32's rounding.
    """

    stride: Real = real(0.1, high=1.0)
    noise: Real = real(0.1, low=0.01, high=0.5)
    max_steps_in_episode: Int[ArrayLike, ""] = 100

    def reward(self, position: Float[Array, "..."], action: Int[Array, "..."]) -> Array:
        """Highest in the middle. Which action pays more changes every quarter turn."""
        angle = 2 * jnp.pi * position
        return -jnp.cos(angle) + (action - 0.5) * jnp.sin(2 * angle)

    def aim(self, position: Float[Array, "..."], action: Int[Array, "..."]) -> Array:
        """The mean of the next position, before it is wrapped."""
        return position + (2 * action - 1) * self.stride

    def grid(self) -> FiniteMDP:
        points = ((jnp.arange(GRID_POINTS) + 0.5) / GRID_POINTS)[:, None]
        actions = jnp.arange(2)
        offset = (points[:, 0] - self.aim(points, actions)[..., None] + 0.5) % 1 - 0.5
        laps = jnp.arange(-3, 4)[:, None, None, None]
        density = jnp.exp(-(((offset + laps) / self.noise) ** 2) / 2).sum(0)
        return FiniteMDP(
            density / density.sum(-1, keepdims=True),
            self.reward(points, actions),
            features=points,
            max_steps_in_episode=self.max_steps_in_episode,
        )


class Ring(environment.Environment):
    """The observation is the position, with shape (1,). It starts uniform."""

    @property
    def name(self) -> str:
        return "Ring-pdrl"

    @property
    def default_params(self) -> RingParams:
        return RingParams()

    @property
    def num_actions(self) -> int:
        return 2

    def reset_env(self, key: PRNGKeyArray, params: RingParams) -> tuple[Array, Position]:
        position = jax.random.uniform(key, (1,))
        return position, Position(position, jnp.zeros((), jnp.int32))

    def step_env(
        self, key: PRNGKeyArray, before: Position, action: Int[Array, "..."], params: RingParams
    ) -> tuple[PyTree, ...]:
        position = (params.aim(before.state, action) + params.noise * jax.random.normal(key)) % 1
        reward = params.reward(before.state[0], action)
        return position, Position(position, before.time + 1), reward, jnp.array(False), {}

    def get_obs(self, position: Position, params: PyTree = None, key: PyTree = None) -> Array:
        return position.state

    def action_space(self, params: RingParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(2)

    def observation_space(self, params: RingParams) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (1,))


gymnax.register("Ring-pdrl", Ring)
