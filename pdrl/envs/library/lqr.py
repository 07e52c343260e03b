"""A linear-quadratic regulator, whose optimum the Riccati equation gives."""

from collections.abc import Callable
from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, Float, PRNGKeyArray

from pdrl.core import linalg
from pdrl.core.module import PyTree
from pdrl.core.settings import as_count

NAME = "LQR-pdrl"


def _matrix(rows: list[list[float]]) -> Array:
    return struct.field(default_factory=lambda: np.array(rows, np.float32))


@struct.dataclass
class LQRState(environment.EnvState):
    """The state vector `x`."""

    x: Float[Array, "x"]


@struct.dataclass
class LQRParams(environment.EnvParams):
    """x' = dynamics x + control u + w, at a cost of x' state_cost x + u' action_cost u.

    Each entry of the first x is uniform in +-`start`, and each of w in +-`noise`. Actions are
    clipped to +-`max_action`. The default system is stable, so no policy's cost overflows, and
    its optimal actions stay inside the bounds, so the clip does not change the optimum.
    """

    dynamics: Float[Array, "x x"] = _matrix([[0.9, 0.2], [-0.2, 0.9]])
    control: Float[Array, "x u"] = _matrix([[0.5, 0.0], [0.0, 0.5]])
    state_cost: Float[Array, "x x"] = _matrix([[1.0, 0.0], [0.0, 1.0]])
    action_cost: Float[Array, "u u"] = _matrix([[0.25, 0.0], [0.0, 0.25]])
    start: float = 1.0
    noise: float = 0.5
    max_action: float = 2.0
    max_steps_in_episode: int = 50


class Riccati(NamedTuple):
    """The optimal controller, ignoring the bound on actions.

    Attributes:
        gain: The optimal action at step t is `-gain[t] @ x`.
        curvature: An action that is off by e at step t adds `e @ curvature[t] @ e` to the cost.
        cost: The expected cost of an episode, which is minus the best return.
    """

    gain: Float[Array, "time u x"]
    curvature: Float[Array, "time u u"]
    cost: Float[Array, ""]


class LQR(environment.Environment):
    """The regulator. It shows the state, its reward is minus the cost, and it never terminates."""

    @property
    def name(self) -> str:
        return NAME

    @property
    def default_params(self) -> LQRParams:
        return LQRParams()

    def reset_env(self, key: PRNGKeyArray, params: LQRParams) -> tuple[Array, LQRState]:
        x = params.start * jax.random.uniform(key, params.dynamics.shape[:1], minval=-1)
        return x, LQRState(time=0, x=x)  # type: ignore[call-arg]

    def step_env(
        self, key: PRNGKeyArray, state: LQRState, action: Float[Array, "u"], params: LQRParams
    ) -> tuple[PyTree, ...]:
        u = jnp.clip(action, -params.max_action, params.max_action)
        cost = state.x @ params.state_cost @ state.x + u @ params.action_cost @ u
        w = params.noise * jax.random.uniform(key, state.x.shape, minval=-1)
        x = params.dynamics @ state.x + params.control @ u + w
        return x, LQRState(time=state.time + 1, x=x), -cost, jnp.array(False), {}  # type: ignore[call-arg]

    def get_obs(self, state: LQRState, params: PyTree = None, key: PyTree = None) -> Array:
        return state.x

    def action_space(self, params: LQRParams) -> spaces.Box:
        return spaces.Box(-params.max_action, params.max_action, params.control.shape[1:])

    def observation_space(self, params: LQRParams) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, params.dynamics.shape[:1])

    def riccati(self, params: LQRParams, gamma: float = 1.0) -> Riccati:
        """The optimum over one episode, whose length must not be traced, with discount `gamma`."""
        a, b = params.dynamics, params.control

        def back(later: tuple[Array, Array], _: None) -> tuple[PyTree, PyTree]:
            value, constant = later  # The cost to go is x' value x + constant.
            curvature = params.action_cost + gamma * b.T @ value @ b
            gain = linalg.solve(curvature, gamma * b.T @ value @ a)
            constant = gamma * (constant + jnp.trace(value) * params.noise**2 / 3)
            value = params.state_cost + gamma * a.T @ value @ (a - b @ gain)
            return (value, constant), (gain, curvature)

        end = jnp.zeros(a.shape), jnp.zeros(())
        steps = as_count("max_steps_in_episode", params.max_steps_in_episode)
        (value, constant), (gain, curvature) = jax.lax.scan(back, end, length=steps, reverse=True)
        return Riccati(gain, curvature, constant + jnp.trace(value) * params.start**2 / 3)

    def excess_cost(
        self,
        params: LQRParams,
        policy: Callable[[Array, Array], Array],
        key: PRNGKeyArray,
        episodes: int = 64,
        gamma: float = 1.0,
    ) -> Array:
        """An unbiased estimate of the cost of `policy(key, obs)` minus the optimal cost.

        It adds up what each action costs over the best one. That has the same mean as the
        difference of returns, but its noise shrinks along with it.
        """
        best = self.riccati(params, gamma)

        def advance(state: LQRState, inputs: tuple[Array, ...]) -> tuple[LQRState, Array]:
            (action_key, env_key), gain, curvature = inputs
            u = jnp.clip(policy(action_key, state.x), -params.max_action, params.max_action)
            error = u + gain @ state.x
            extra = gamma**state.time * (error @ curvature @ error)
            return self.step_env(env_key, state, u, params)[1], extra

        def episode(key: PRNGKeyArray) -> Array:
            start_key, key = jax.random.split(key)
            inputs = jax.random.split(key, (len(best.gain), 2)), best.gain, best.curvature
            return jax.lax.scan(advance, self.reset_env(start_key, params)[1], inputs)[1].sum()

        return jax.vmap(episode)(jax.random.split(key, episodes)).mean()


gymnax.register(NAME, LQR)
