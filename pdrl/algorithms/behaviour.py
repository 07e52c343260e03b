"""How an off-policy algorithm acts while it collects."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from pdrl.algorithms.value_state import ValueState
from pdrl.core.arguments import side_key
from pdrl.core.calls import call_checked
from pdrl.core.module import Metrics, PyTree
from pdrl.core.operators import draw
from pdrl.experience.environments import Environments, Step
from pdrl.experience.exploration import HeldActions

if TYPE_CHECKING:
    from pdrl.algorithms.off_policy import OffPolicy


class Explorers(NamedTuple):
    """The environments, and the random actions that are held in them."""

    environments: Environments
    held: HeldActions

    @classmethod
    def start(cls, algo: "OffPolicy", key: jax.Array) -> "Explorers":
        """Fresh episodes."""
        environments = Environments.start(algo.task, key, algo.num_envs)
        return cls(environments, HeldActions.start(algo.num_envs))

    def step(
        self, algo: "OffPolicy", keys: jax.Array, state: ValueState
    ) -> tuple["Explorers", Step]:
        """One step in each, from two keys, with actions as indices and observations compact."""
        held, index = self._choose(algo, keys[0], state)
        action = jax.vmap(lambda i: algo.task.env_action(i, algo.action_bins))(index)
        environments, step = self.environments.step(algo.task, keys[1], action)
        obs, next_obs = map(algo.task.observations.compact, (step.obs, step.next_obs))
        after = Explorers(environments, held.release(step.terminated | step.truncated))
        return after, step._replace(obs=obs, action=index, next_obs=next_obs)

    def report(self) -> tuple["Explorers", Metrics]:
        """See `Environments.report`."""
        environments, metrics = self.environments.report()
        return self._replace(environments=environments), metrics

    def _choose(
        self, algo: "OffPolicy", key: jax.Array, state: ValueState
    ) -> tuple[HeldActions, jax.Array]:
        obs, keys = self.environments.obs, jax.random.split(side_key(key), algo.num_envs)

        def fixed(key: jax.Array, obs: PyTree) -> jax.Array:
            return draw(key, call_checked("behaviour", algo.behaviour, (algo.num_actions,), obs))

        if algo.behaviour is not None:
            return self.held, jax.vmap(fixed)(keys, obs)
        values = state.values(obs, algo.num_actions, (algo.num_envs,))
        preferred = jax.vmap(algo.bellman_operator.act)(keys, values, obs)
        progress = jnp.minimum(state.iteration / (algo.epsilon_fraction * algo.num_iterations), 1)
        epsilon = algo.epsilon_start + progress * (algo.epsilon_end - algo.epsilon_start)
        return self.held.explore(key, preferred, algo.num_actions, epsilon, algo.max_hold)
