"""The gymnax environment that runs a `FiniteMDP`. Importing this module imports gymnax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces

from pdrl.core.operators import draw
from pdrl.envs.mdp import FiniteMDP


class Position(NamedTuple):
    """The current state, and the steps taken in this episode."""

    state: jax.Array
    time: jax.Array


class FiniteEnv(environment.Environment):
    """Steps whichever `FiniteMDP` it is given as parameters."""

    def __init__(self, name: str = "FiniteMDP", default: FiniteMDP | None = None) -> None:
        self._name, self._default = name, default

    @property
    def name(self) -> str:
        return self._name

    @property
    def default_params(self) -> Any:
        return self._default

    @property
    def num_actions(self) -> int:
        return _given(self._default).num_actions

    def reset_env(self, key: jax.Array, params: FiniteMDP) -> tuple[jax.Array, Position]:
        position = Position(draw(key, _given(params).start), jnp.zeros((), jnp.int32))
        return self.get_obs(position, params), position

    def step_env(
        self, key: jax.Array, position: Position, action: Any, params: FiniteMDP
    ) -> tuple[Any, ...]:
        move_key, noise_key = jax.random.split(key)
        mdp = jax.tree.map(jnp.asarray, _given(params))
        state = draw(move_key, mdp.transitions[position.state, action])
        reward = mdp.rewards[(position.state, action, state)[: mdp.rewards.ndim]]
        reward += mdp.reward_noise * jax.random.normal(noise_key)
        # JAX would quietly take the nearest action that exists.
        reward = jnp.where((action >= 0) & (action < mdp.num_actions), reward, jnp.nan)
        after = Position(state, position.time + 1)
        return self.get_obs(after, mdp), after, reward, self.is_terminated(after, mdp), {}

    def get_obs(self, position: Position, params: FiniteMDP, key: Any = None) -> jax.Array:
        return position.state if params.features is None else params.observations[position.state]

    def is_terminated(self, position: Position, params: FiniteMDP) -> jax.Array:
        return jnp.asarray(params.terminal)[position.state]

    def action_space(self, params: FiniteMDP | None = None) -> Any:
        return spaces.Discrete(_given(params or self._default).num_actions)

    def observation_space(self, params: FiniteMDP) -> Any:
        if _given(params).features is None:
            return spaces.Discrete(params.num_states)
        return spaces.Box(-jnp.inf, jnp.inf, params.features.shape[1:])


def _given(params: FiniteMDP | None) -> FiniteMDP:
    if params is None:
        raise TypeError("this environment has no default params: pass its FiniteMDP with it")
    return params


# Environments hash by identity, so with one for all MDPs, those of a size share their programs.
SHARED = FiniteEnv()
