"""Learning from a log: sample, update. All runs share the loop's one copy of the data."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from pdrl.agents.base import AgentState
from pdrl.agents.value import ValueAgent
from pdrl.core.module import Metrics
from pdrl.core.settings import count
from pdrl.core.transition import Transition
from pdrl.experience.dataset import Dataset
from pdrl.experience.ring import Index
from pdrl.loops.base import UPDATES_PER_STEP, Loop, State, repeat

# The scaling tells outliers by what it has seen before, so it is shown a log in this many pieces.
SCALING_PIECES = 128


class LoggedLoop(Loop):
    """The scaling comes from the whole log, before the first update."""

    agent: ValueAgent = eqx.field(kw_only=True)
    data: Dataset = eqx.field(kw_only=True)

    batch_size: int = count(32, "transitions in an update")
    updates_per_step: int = count(1, UPDATES_PER_STEP)

    def init(self, key: PRNGKeyArray, start: AgentState | None = None) -> State:
        # Each piece is spread over the whole log, so that the order of its rows does not matter.
        size, pieces = self.data.size, min(SCALING_PIECES, self.data.size)
        index = jnp.arange(math.ceil(size / pieces) * pieces).reshape(-1, pieces).T % size
        agent, _ = jax.lax.scan(
            lambda agent, index: (self.agent.observe(agent, self.rows(index)), None),
            self.agent.init(jax.random.split(key)[0], start),
            index,
        )
        return State(jnp.zeros((), jnp.int32), agent, None)

    def step(self, key: PRNGKeyArray, state: State) -> tuple[State, Metrics]:
        def update(agent: AgentState, keys: PRNGKeyArray) -> tuple[AgentState, Metrics]:
            batch = self.rows(self.data.rows.draw(keys[1], 1, self.batch_size))
            return self.agent.update(keys[0], agent, batch)

        keys = jax.random.split(key, (self.updates_per_step, 2))
        agent, metrics = repeat(update, state.agent, keys)
        return State(state.iteration + 1, agent, None), metrics

    def rows(self, index: Index) -> Transition:
        """The log's transitions with these numbers."""
        return self.data.rows.items(index).transition(self.gamma)

    @property
    def task(self) -> Dataset:
        return self.data

    @property
    def steps_per_iteration(self) -> int:
        return 1
