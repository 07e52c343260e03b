"""The gymnax environment that runs a `FiniteMDP`. Importing this module imports gymnax."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from pdrl.core.module import PyTree
from pdrl.core.operators import draw


class MDP(Protocol):
    """What is read of a `FiniteMDP`, which imports this module to offer its environment."""

    transitions: Float[Array, "states actions states"]
    rewards: Float[Array, "states actions *next_states"]
    start: Float[Array, "states"]
    terminal: Bool[Array, "states"]
    features: Float[Array, "states size"] | None
    observations: Shaped[Array, "states ..."]
    reward_noise: Float[Array, ""]
    num_states: int
    num_actions: int


class Position(NamedTuple):
    """The current state, and the steps taken in this episode."""

    state: Array
    time: Array


class FiniteEnv(environment.Environment):
    """Steps whichever `FiniteMDP` it is given as parameters."""

    def __init__(self, name: str = "FiniteMDP", default: PyTree = None) -> None:
        self._name, self._default = name, default

    @property
    def name(self) -> str:
        return self._name

    @property
    def default_params(self) -> MDP | None:
        return self._default

    @property
    def num_actions(self) -> int:
        return _given(self._default).num_actions

    def reset_env(self, key: PRNGKeyArray, params: MDP) -> tuple[Array, Position]:
        position = Position(draw(key, _given(params).start), jnp.zeros((), jnp.int32))
        return self.get_obs(position, params), position

    def step_env(
        self, key: PRNGKeyArray, position: Position, action: Int[Array, ""], params: MDP
    ) -> tuple[PyTree, ...]:
        move_key, noise_key = jax.random.split(key)
        mdp = jax.tree.map(jnp.asarray, _given(params))
        state = draw(move_key, mdp.transitions[position.state, action])
        reward = mdp.rewards[(position.state, action, state)[: mdp.rewards.ndim]]
        reward += mdp.reward_noise * jax.random.normal(noise_key)
        # JAX would quietly take the nearest action that exists.
        reward = jnp.where((action >= 0) & (action < mdp.num_actions), reward, jnp.nan)
        after = Position(state, position.time + 1)
        return self.get_obs(after, mdp), after, reward, self.is_terminated(after, mdp), {}

    def get_obs(self, position: Position, params: MDP, key: PRNGKeyArray | None = None) -> Array:
        return position.state if params.features is None else params.observations[position.state]

    def is_terminated(self, position: Position, params: MDP) -> Array:
        return jnp.asarray(params.terminal)[position.state]

    def action_space(self, params: MDP | None = None) -> spaces.Discrete:
        return spaces.Discrete(_given(params or self._default).num_actions)

    def observation_space(self, params: MDP) -> spaces.Space:
        if (features := _given(params).features) is None:
            return spaces.Discrete(params.num_states)
        return spaces.Box(-jnp.inf, jnp.inf, features.shape[1:])


def _given(params: MDP | None) -> MDP:
    if params is None:
        raise TypeError("this environment has no default params: pass its FiniteMDP with it")
    return params


# Environments hash by identity. One instance lets all MDPs of a size share their programs.
SHARED = FiniteEnv()
