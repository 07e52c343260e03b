"""Where the off-policy loop gets its batches: replay, rollouts, or a logged dataset."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from pdrl.algorithms.behaviour import Explorers
from pdrl.algorithms.value_state import ValueState
from pdrl.core.module import Metrics
from pdrl.core.transition import Transition
from pdrl.experience import segments
from pdrl.experience.environments import Step
from pdrl.experience.minibatches import count_minibatches, in_pieces, learn_in_epochs
from pdrl.experience.replay import Replay
from pdrl.experience.scaling import Scaling

if TYPE_CHECKING:
    from pdrl.algorithms.off_policy import OffPolicy

# The settings that some source has no use for.
COLLECTING = (
    *("num_envs", "rollout_steps", "action_bins", "behaviour"),
    *("epsilon_start", "epsilon_end", "epsilon_fraction", "max_hold"),
)
REPLAY_ONLY = ("buffer_size", "warmup_steps", "n_step")
ROLLOUTS_ONLY = ("epochs", "trace_decay", "tree_backup", "trace_steps")
LOGS_ONLY = {"logged_actions_only": "it belongs to logged data"}
# The scaling tells outliers by what it has seen before, so it is shown a log in this many pieces.
SCALING_PIECES = 128


class Collected(NamedTuple):
    """What one iteration's collecting leaves.

    `teach(learner, learner_state)` makes the iteration's updates.
    """

    experience: Any
    scaling: Scaling
    teach: Callable[[Any, Any], tuple[Any, Metrics]]
    metrics: Metrics


class Experience(NamedTuple):
    """What `Stepwise` carries from one iteration to the next."""

    explorers: Explorers
    history: Step | None
    replay: Replay | None


@dataclasses.dataclass
class Stepwise:
    """Takes one step in each environment, and learns from replay or else from that step alone."""

    algo: "OffPolicy"

    @property
    def unused_settings(self) -> dict[str, str]:
        """The algorithm's settings that this source ignores, each with the reason."""
        return (
            dict.fromkeys(ROLLOUTS_ONLY, "it belongs to rollouts, so set rollout_steps") | LOGS_ONLY
        )

    @property
    def warmup_iterations(self) -> int:
        """The iterations that only collect."""
        algo, steps = self.algo, self.algo.warmup_steps
        steps = min(1000, algo.total_steps // 10) if steps is None else steps
        return max(math.ceil(steps / algo.num_envs), algo.n_step - 1)

    @property
    def updates(self) -> int:
        """The updates in an iteration."""
        return self.algo.updates_per_step

    def start(self, key: jax.Array, scaling: Scaling) -> tuple[Experience, Scaling]:
        """The experience and the scaling before any step."""
        algo = self.algo
        explorers = Explorers.start(algo, key)
        floats, flags = jnp.zeros(algo.num_envs), jnp.zeros(algo.num_envs, bool)
        obs = algo.task.observations.compact(explorers.environments.obs)
        step = Step(obs, floats.astype(jnp.int32), floats, flags, flags, obs)
        history = segments.empty_history(step, algo.n_step)
        example = segments.extend(history, step)[1]
        replay = Replay.empty(example, algo.buffer_size) if algo.buffer_size else None
        return Experience(explorers, history, replay), scaling

    def collect(self, key: jax.Array, state: ValueState) -> Collected:
        """One iteration's experience."""
        algo = self.algo
        explorers, history, replay = state.experience
        keys = jax.random.split(key, (1 + algo.updates_per_step, 2))
        explorers, step = explorers.step(algo, keys[0], state)
        history, newest = segments.extend(history, step)
        # Segments from before the history fills are overwritten by the first real ones.
        written = jnp.maximum(state.iteration - (algo.n_step - 1), 0)
        replay = replay and replay.write(written, newest)
        scaling = algo.observed(state.scaling, step.transition(algo.gamma))

        def recall(key: jax.Array) -> segments.Segment:
            return replay.sample(key, written + 1, algo.batch_size) if replay else newest

        teach = functools.partial(_teach_from_draws, algo, scaling, recall, keys[1:])
        explorers, episodes = explorers.report()
        return Collected(Experience(explorers, history, replay), scaling, teach, episodes)


@dataclasses.dataclass
class Rolling:
    """Takes many steps in each environment, learns from them in epochs, and keeps nothing."""

    algo: Any
    warmup_iterations = 0

    @property
    def unused_settings(self) -> dict[str, str]:
        """The algorithm's settings that this source ignores, each with the reason."""
        reason = "it belongs to replay, and rollouts keep none; for replay set rollout_steps=None"
        unused = dict.fromkeys((*REPLAY_ONLY, "updates_per_step"), reason) | LOGS_ONLY
        if not self._gives_a_time_axis:
            unused["trace_steps"] = "this learner's minibatches hold single transitions"
        return unused

    @property
    def updates(self) -> int:
        """The updates in an iteration."""
        algo = self.algo
        sizes = count_minibatches(algo.steps_per_iteration, algo.batch_size, self._length)
        return algo.epochs * sizes[0]

    def start(self, key: jax.Array, scaling: Scaling) -> tuple[Explorers, Scaling]:
        """The experience and the scaling before any step."""
        return Explorers.start(self.algo, key), scaling

    def collect(self, key: jax.Array, state: ValueState) -> Collected:
        """One rollout."""
        algo = self.algo
        collect_key, update_key = jax.random.split(key)
        explorers, steps = jax.lax.scan(
            lambda explorers, keys: explorers.step(algo, keys, state),
            state.experience,
            jax.random.split(collect_key, (algo.rollout_steps, 2)),
        )
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
        scaling = algo.observed(state.scaling, rows.transition(algo.gamma))
        rollout = steps._replace(truncated=steps.truncated.at[-1].set(True)).transition(algo.gamma)
        teach = functools.partial(self._teach, scaling, rollout, jax.random.split(update_key))
        explorers, episodes = explorers.report()
        return Collected(explorers, scaling, teach, episodes)

    @property
    def _length(self) -> int:
        """The consecutive steps that stay together in a minibatch."""
        algo = self.algo
        longest = min(algo.trace_steps, algo.rollout_steps, algo.batch_size)
        return longest if self._gives_a_time_axis else 1

    @property
    def _gives_a_time_axis(self) -> bool:
        learner = self.algo.learner
        return not self.algo.freezes_targets and (
            learner is None or hasattr(learner, "trace_decay")
        )

    def _teach(
        self, scaling: Scaling, rollout: Transition, keys: jax.Array, learner: Any, state: Any
    ) -> tuple[Any, Metrics]:
        algo = self.algo
        shown = functools.partial(_shown, algo, scaling)

        def update(key: jax.Array, state: Any, batch: Transition) -> tuple[Any, Metrics]:
            if algo.freezes_targets:
                return learner.regress(state, shown(batch), batch.reward)
            return learner.step(key, state, shown(batch))

        if algo.freezes_targets:
            targets = in_pieces(
                keys[0], lambda k, x: learner.targets(k, state, shown(x)), rollout, algo.batch_size
            )
            rollout = rollout._replace(reward=targets)
        return learn_in_epochs(
            keys[1], update, state, rollout, algo.epochs, algo.batch_size, self._length
        )


@dataclasses.dataclass
class Logged:
    """Draws from a dataset. It belongs to the algorithm, so all runs share one copy."""

    algo: Any
    warmup_iterations = 0

    @property
    def unused_settings(self) -> dict[str, str]:
        """The algorithm's settings that this source ignores, each with the reason."""
        names = (*COLLECTING, *REPLAY_ONLY, *ROLLOUTS_ONLY)
        return dict.fromkeys(names, "a dataset is collected already")

    @property
    def updates(self) -> int:
        """The updates in an iteration."""
        return self.algo.updates_per_step

    def start(self, key: jax.Array, scaling: Scaling) -> tuple[None, Scaling]:
        """No experience, and the scaling of the whole dataset."""
        data = self.algo.task
        # Each piece is spread over the whole log, so that the order of its rows does not matter.
        pieces = min(SCALING_PIECES, data.size)
        index = jnp.arange(math.ceil(data.size / pieces) * pieces).reshape(-1, pieces).T % data.size

        def observe(scaling: Scaling, index: jax.Array) -> tuple[Scaling, None]:
            rows = data.rows.items(index)
            return self.algo.observed(scaling, rows.transition(self.algo.gamma)), None

        return None, jax.lax.scan(observe, scaling, index)[0]

    def collect(self, key: jax.Array, state: ValueState) -> Collected:
        """Nothing new."""
        keys = jax.random.split(key, (self.algo.updates_per_step, 2))
        recall = functools.partial(self.algo.task.rows.sample, written=1, size=self.algo.batch_size)
        teach = functools.partial(_teach_from_draws, self.algo, state.scaling, recall, keys)
        return Collected(None, state.scaling, teach, {})


def _teach_from_draws(
    algo: "OffPolicy",
    scaling: Scaling,
    recall: Callable[[jax.Array], segments.Segment],
    keys: jax.Array,
    learner: Any,
    state: Any,
) -> tuple[Any, Metrics]:
    def update(state: Any, keys: jax.Array) -> tuple[Any, Metrics]:
        batch = _shown(algo, scaling, recall(keys[1]).transition(algo.gamma))
        return learner.step(keys[0], state, batch)

    if algo.updates_per_step == 1:
        return update(state, keys[0])
    state, metrics = jax.lax.scan(update, state, keys)
    return state, jax.tree.map(jnp.mean, metrics)


def _shown(algo: "OffPolicy", scaling: Scaling, stored: Transition) -> Transition:
    """A stored batch as the networks see it."""
    obs, next_obs = map(algo.task.observations.expand, (stored.obs, stored.next_obs))
    return scaling.transition(algo.with_masks(stored._replace(obs=obs, next_obs=next_obs)))
