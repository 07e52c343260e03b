"""The one loop behind every algorithm that learns action values off-policy."""

import abc
import dataclasses
import inspect
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from pdrl.algorithms.base import MAX_ITERATIONS, Algorithm
from pdrl.algorithms.sources import COLLECTING, REPLAY_ONLY, Logged, Rolling, Stepwise
from pdrl.algorithms.value_networks import (
    NETWORKS,
    build_network,
    check_kinds,
    refuse_trained,
    wants_raw_observations,
)
from pdrl.algorithms.value_state import ValueState, in_task_units
from pdrl.core.arguments import guarded
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, PyTree, unwrap, wrap
from pdrl.core.operators import Evaluation, Operator, Optimality, Rescaled, masked
from pdrl.core.schedules import LinearDecay
from pdrl.core.settings import Real, choice, count, factory, flag, function, part, real
from pdrl.core.transition import Transition
from pdrl.core.trees import select
from pdrl.experience.scaling import Scaling
from pdrl.learners.descent import Optimizer, optimizer_setting
from pdrl.networks.output_layer import scale_outputs

# A preset's buffer is cut to this many bytes, so that large observations do not fill memory.
MAX_PRESET_BUFFER = 2**28


class OffPolicy(Algorithm):
    """Steps the environments, then updates a learner from replay or from the rollout just made.

    The defaults here are the plain algorithm. Presets switch the refinements on.
    """

    deciding_settings: ClassVar[tuple[str, ...]] = ("learner", "operator", "rollout_steps")

    batch_size: int = count(32, "transitions in an update")
    buffer_size: int = count(50_000, "transitions kept; 0 learns from each as it arrives", low=0)
    warmup_steps: int | None = count(None, "steps before learning; None: min(1000, 10%)", low=0)
    updates_per_step: int = count(1, "updates in an iteration")
    n_step: int = count(1, "rewards in a target; more than 1 is uncorrected")

    rollout_steps: int | None = count(None, "learn from rollouts of this length; None: replay")
    epochs: int = count(1, "passes over a rollout")
    trace_decay: Real = real(0.0, "lambda of a rollout's returns", high=1.0)
    tree_backup: bool = flag(True, "correct those returns for the behaviour")
    trace_steps: int = count(8, "consecutive steps that stay together in a minibatch")

    logged_actions_only: bool = flag(False, "never take or bootstrap from an action with no rows")

    action_bins: int = count(5, "values per dimension of a continuous action", low=2)

    epsilon_start: Real = real(1.0, "share of random actions at first", high=1.0)
    epsilon_end: Real = real(0.02, "share of random actions at last", high=1.0)
    epsilon_fraction: Real = real(0.1, "share of the run over which it falls", positive=True)
    max_hold: int = count(1, "a random action is held for up to this many steps")
    behaviour: Any = function(None, "a fixed policy that collects the data")

    network: str = choice(NETWORKS, "mlp", "the primal's function class")
    duelling: bool = flag(False, "split Q into a value and advantages")
    primal: Any = factory("your own value network, as a function of a key")

    optimizer: Optimizer = optimizer_setting("sgd", "a function of the rate, or its optax name")
    lr_floor: Real = real(0.01, "where a linear schedule ends", high=1.0, positive=True)
    learner: Any = part(("init", "step"), None, "your own update rule")

    @classmethod
    def adapt_preset(
        cls, values: dict[str, Any], task: Any, given: dict[str, Any]
    ) -> dict[str, Any]:
        if not task.interactive:
            # With nothing to collect, a step is an update.
            updates = values["total_steps"] // values.get("num_envs", 1)
            kept = {n: x for n, x in values.items() if n not in COLLECTING + REPLAY_ONLY}
            if "target_period" in kept:
                kept["target_period"] /= values.get("num_envs", 1)
            return kept | {
                "total_steps": updates,
                "buffer_size": 0,
                "logged_actions_only": task.has_gaps,
            }
        room = MAX_PRESET_BUFFER // (2 * task.observations.stored_bytes)
        size = min(
            values.get("buffer_size", cls.buffer_size), max(room, values.get("batch_size", 1))
        )
        # The preset's bins may be too many for this task, so the user's apply from the start.
        return (
            values | {"buffer_size": size} | {n: given[n] for n in given.keys() & {"action_bins"}}
        )

    def __check_init__(self) -> None:
        if 0 < self.buffer_size < self.batch_size and not self.rollout_steps:
            raise ValueError(
                f"batch_size={self.batch_size} is larger than buffer_size={self.buffer_size}; "
                "raise buffer_size, or set it to 0 to learn with no replay"
            )
        if self.num_updates > MAX_ITERATIONS or self.buffer_size > MAX_ITERATIONS:
            raise ValueError(
                f"buffer_size, and the updates that total_steps and updates_per_step make, must "
                f"each be at most {MAX_ITERATIONS:,}"
            )
        self.task.check_bins(self.action_bins)
        check_kinds(self)

    @abc.abstractmethod
    def _default_operator(self) -> Operator:
        """The operator that the settings describe."""

    @abc.abstractmethod
    def _default_learner(self) -> Any:
        """The learner that the settings describe."""

    @property
    def bellman_operator(self) -> Operator:
        """The operator whose fixed point is learned, in the environment's units."""
        return unwrap(getattr(self.learner, "operator", None) or self._default_operator())

    @property
    def stochastic(self) -> bool:
        return not isinstance(self.bellman_operator, Optimality)

    @property
    def freezes_targets(self) -> bool:
        """Whether the learner can work out a rollout's targets once, for all its epochs."""
        # Not an inherited `regress`, which would skip a subclass's own `step`.
        return "regress" in vars(type(unwrap(self.learner)))

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * (self.rollout_steps or 1)

    @property
    def num_actions(self) -> int:
        """The number of actions, or of bins if they are continuous."""
        return self.task.count_actions(self.action_bins)

    @property
    def warmup_iterations(self) -> int:
        """The calls of `step` that only collect."""
        return min(self._source.warmup_iterations, MAX_ITERATIONS)

    @property
    def num_updates(self) -> int:
        """The updates in a run, over which schedules are laid."""
        return max(self.num_iterations - self.warmup_iterations, 1) * self._source.updates

    def check_runnable(self) -> None:
        if self.warmup_iterations >= self.num_iterations:
            raise ValueError(
                f"total_steps={self.total_steps:,} ends within the warm-up, so nothing would be "
                "learned; raise total_steps, or lower warmup_steps, n_step or num_envs"
            )

    @compiled
    def init(self, key: jax.Array, start: ValueState | None = None) -> ValueState:
        agent_key, env_key = jax.random.split(key)
        primal_key, dual_key = jax.random.split(agent_key)
        learner = self._learner(1.0)
        networks = [build_network(self, self.primal or self.network, primal_key)]
        if len(inspect.signature(learner.init).parameters) > 1:
            networks.append(self._dual(dual_key, networks[0]))
        scaling = Scaling.start(
            self.task.observations,
            self.normalise_obs and not any(map(wants_raw_observations, networks)),
            self.reward_scale,
        )
        if any(scaling.moments):
            refuse_trained("primal", self.primal)
        if start is not None:
            self._check_state(start, training=False)
            networks = [getattr(start, name) for name in ("primal", "dual")[: len(networks)]]
            scaling = jax.tree.map(jnp.copy, start.scaling)
        experience, scaling = self._source.start(env_key, scaling)
        iteration = jnp.zeros((), jnp.int32)
        state = ValueState(iteration, experience, learner.init(*map(wrap, networks)), scaling)
        state.values(self.task.observations.zeros(), self.num_actions)  # Refuses a wrong shape now.
        return state

    @compiled
    def step(self, key: jax.Array, state: ValueState) -> tuple[ValueState, Metrics]:
        self._check_state(state, training=True)
        learning = state.iteration >= self.warmup_iterations
        new = self._source.collect(key, state)
        factor = new.scaling.reward_factor
        learner = self._learner(factor)
        learned = state.learner
        if self.normalise_rewards and self.task.interactive:
            has_learned = state.iteration > self.warmup_iterations
            growth = jnp.where(has_learned, new.scaling.growth_since(state.scaling), 1)
            learned = scale_outputs(
                learned, state.primal, (self.task.observations.template,), growth
            )
        learned, metrics = new.teach(learner, learned)
        if self.warmup_iterations:
            # A select fuses into the update, and a cond would become one anyway under vmap.
            learned = select(learning, learned, state.learner)
        state = ValueState(state.iteration + 1, new.experience, learned, new.scaling)
        return state, in_task_units(metrics, factor, learner) | new.metrics

    @guarded
    def act(self, key: jax.Array, state: ValueState, obs: PyTree) -> jax.Array:
        return self._act(key, state, self.task.observations.convert(obs))

    @guarded
    def q_values(self, state: ValueState, obs: PyTree) -> jax.Array:
        """The value of each action at one raw observation, in the environment's reward units."""
        return self._q_values(state, self.task.observations.convert(obs))

    @compiled
    def _act(self, key: jax.Array, state: ValueState, obs: PyTree) -> jax.Array:
        operator, values = masked(
            self.bellman_operator, self._q_values(state, obs), obs, self._mask(obs)
        )
        return self.task.env_action(operator.act(key, values, obs), self.action_bins)

    @compiled
    def _q_values(self, state: ValueState, obs: PyTree) -> jax.Array:
        self._check_state(state, training=False)
        values, mask = state.values(obs, self.num_actions), self._mask(obs)
        return values if mask is None else jnp.where(mask, values, -jnp.inf)

    def with_masks(self, raw: Transition) -> Transition:
        """A batch with the actions that are allowed at each next observation."""
        return raw._replace(next_mask=raw.each(self._mask)(raw.next_obs))

    def _mask(self, obs: PyTree) -> jax.Array | None:
        return self.task.logged_actions(obs) if self.logged_actions_only else None

    @property
    def _source(self) -> Stepwise | Rolling | Logged:
        if not self.task.interactive:
            return Logged(self)
        return Rolling(self) if self.rollout_steps else Stepwise(self)

    def observed(self, scaling: Scaling, batch: Transition) -> Scaling:
        """The scaling once it has taken in a batch."""
        obs = self.task.observations.expand(batch.obs)
        # An operator may add a bonus to every reward, as the soft one does for entropy.
        first = jax.tree.map(lambda x: x[0], obs)
        bonus = self.bellman_operator.value(jnp.zeros(self.num_actions), first)
        seen = batch if self.normalise_rewards else None
        return scaling.update(obs, seen, self.reward_scale, jnp.abs(bonus))

    def _dual(self, key: jax.Array, primal: Any) -> Any:
        return build_network(self, self.network, key, output_scale=0.0)

    def _learner(self, reward_factor: Real) -> Any:
        """The learner, with its operator in the units of the scaled rewards."""
        learner = self._default_learner() if self.learner is None else unwrap(self.learner)
        if not hasattr(learner, "operator"):
            return learner
        rescaled = Rescaled(learner.operator, reward_factor)
        return eqx.tree_at(lambda x: x.operator, learner, rescaled, is_leaf=_is_operator)

    def _linear_decay(self) -> LinearDecay:
        return LinearDecay(self.num_updates, self.lr_floor)

    def _changed(self, changes: dict[str, Any]) -> Self:
        if any(changes.get(name) is not None for name in ("behaviour", "operator", "learner")):
            # A preset's uncorrected targets were tuned for its own policy and operator.
            changes = {"n_step": 1, "tree_backup": True} | changes
        algo = super()._changed(changes)
        for name in changes.keys() & {"behaviour", "policy"}:
            if changes[name] is not None:
                algo.task.check_policy(name, changes[name], algo.num_actions)
        if changes.keys() & {"operator", "learner"} and isinstance(
            algo.bellman_operator, Evaluation
        ):
            algo.task.check_policy("policy", algo.bellman_operator.policy, algo.num_actions)
        if algo.stochastic and algo.rollout_steps and not algo._corrects_returns:
            raise ValueError(
                f"tree_backup=False would change the values that {algo.name} learns, because its "
                "lambda-returns would not be corrected for the behaviour; set it to True"
            )
        if algo.stochastic and algo.n_step > 1:
            raise ValueError(
                f"n_step={algo.n_step} would change the values that {algo.name} learns, because "
                "its multi-step targets are not corrected for the behaviour; use n_step=1"
            )
        return algo

    @property
    def _corrects_returns(self) -> bool:
        """Whether the learner in use has one-step targets or a tree backup, as far as is known."""
        owner = self if self.learner is None else self.learner
        decay = getattr(owner, "trace_decay", 0)
        one_step = not isinstance(decay, jax.core.Tracer) and decay == 0
        return bool(one_step or getattr(owner, "tree_backup", True))

    def _unused_settings(self) -> dict[str, str]:
        unused = self._source.unused_settings
        if self.learner is None:
            return unused
        shared = {field.name for field in dataclasses.fields(OffPolicy)} | {"dual", "dual_network"}
        shared -= {"optimizer", "lr_floor", "trace_decay", "tree_backup"}
        reason = "learner= replaces the learner that it belongs to, so set it on your own learner"
        return unused | {f.name: reason for f in dataclasses.fields(self) if f.name not in shared}


def _is_operator(node: Any) -> bool:
    # An operator with no arrays would otherwise be invisible to `tree_at`.
    return hasattr(node, "backup")
