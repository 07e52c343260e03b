"""`ac`: the last-iterate actor-critic.

From "Closing the Gap: Achieving Global Convergence (Last Iterate) of Actor-Critic under Markovian
Sampling with Neural Network Parametrization".
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from pdrl.algorithms.critics import WithCritic
from pdrl.algorithms.on_policy import ActorCriticState
from pdrl.algorithms.value_state import in_task_units
from pdrl.core.arguments import guarded, side_key
from pdrl.core.calls import call_checked
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, PyTree
from pdrl.core.settings import Real, as_count, count, flag, real
from pdrl.core.transition import Transition
from pdrl.experience.rollouts import Rollout
from pdrl.learners.normalised_actor import NormalisedActor


class ActorCritic(WithCritic):
    """A step makes J target updates of the critic, each on n new transitions, then one actor step.

    The defaults here are the algorithm as printed. Presets switch the refinements on.
    """

    actor_steps: int | None = count(None, "K: iterations in a run, in place of total_steps")
    restart: bool = flag(True, "begin each rollout from the start distribution")
    discounted: bool = flag(False, "weight the actor's gradient by gamma ** (steps into episode)")

    actor_lr: Real = real(1.0, "alpha: the length of the first actor step")
    step_offset: Real = real(0.0, "step k has length actor_lr * (1 + this) / (k + this)")
    baseline: bool = flag(False, "subtract the mean of Q over actions")
    fresh_actions: int = count(0, "actions drawn at each state; 0 uses the one taken", low=0)
    entropy_bonus: Real = real(0.0, "weight of the policy's entropy, in the critic's units")

    @property
    def steps_per_iteration(self) -> int:
        return self.target_updates * self.rollout_steps * self.num_envs

    @compiled
    def step(self, key: jax.Array, state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
        self._check_state(state, training=True)
        keys, actor_key = jax.random.split(key, (self.target_updates, 2)), side_key(key)
        state, (rollouts, metrics) = jax.lax.scan(self._target_update, state, keys)
        rollout = jax.tree.map(lambda x: x[-1], rollouts)
        learner = self._actor_learner(state.primal)
        weights = self.gamma**rollout.age if self.discounted else None
        policy, actor_metrics = learner.step(
            actor_key, state.policy, self._batch(state, rollout), rollout.steps.action, weights
        )
        metrics = in_task_units(
            jax.tree.map(jnp.mean, metrics | actor_metrics),
            state.scaling.reward_factor,
            learner,
            self._critic_learner(state.actor),
        )
        state = dataclasses.replace(state, iteration=state.iteration + 1, policy=policy)
        experience, episodes = state.experience.report()
        return dataclasses.replace(state, experience=experience), metrics | episodes

    @guarded
    def q_values(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        """The critic's value of each discrete action, in the environment's reward units."""
        if self.task.num_actions is None:
            raise TypeError(f"q_values needs discrete actions, and {self.task.label} has a box")
        return self._q_values(state, self.task.observations.convert(obs))

    @compiled
    def _q_values(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        self._check_state(state, training=False)
        return self._values(state, obs) / state.scaling.reward_factor

    @property
    def _critic_inputs(self) -> tuple[PyTree, ...]:
        action = () if self.task.num_actions else (jnp.zeros(self.task.action_shape),)
        return (*super()._critic_inputs, *action)

    def _values(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        obs = state.scaling.obs(obs)
        if self.task.num_actions is None:
            return call_checked("critic", state.primal, (), obs, state.actor(obs))
        return call_checked("critic", state.primal, (self.task.num_actions,), obs)

    def _target_update(
        self, state: ActorCriticState, keys: jax.Array
    ) -> tuple[ActorCriticState, Any]:
        """One rollout and one fit of the critic. It also gives the rollout and the metrics."""
        roll_key, restart_key = keys[0], side_key(keys[0])
        action_key, fit_key = jax.random.split(keys[1])
        if self.restart:
            state = dataclasses.replace(
                state, experience=state.experience.restart(self.task, restart_key)
            )
        state, rollout = self._roll(roll_key, state)
        batch = self._batch(state, rollout)
        if batch.continuous or self.sampled:
            policy = state.actor.distribution(batch.next_obs, batch.reward.shape)
            noise = jax.random.normal(action_key, batch.action.shape)
            draw = batch.each(type(policy).draw)(policy, noise)
            batch = batch._replace(next_action=_critic_action(state.actor, draw))
        critic, metrics = self._improve_critic(fit_key, state.learner, state.actor, batch)
        metrics = jax.tree.map(jnp.mean, metrics)
        return dataclasses.replace(state, learner=critic), (rollout, metrics)

    def _batch(self, state: ActorCriticState, rollout: Rollout) -> Transition:
        """A rollout as the networks see it. The actor, too, is shown normalised observations."""
        batch = state.scaling.transition(rollout.steps.transition(self.gamma))
        return batch._replace(action=_critic_action(state.actor, batch.action), raw_next_obs=None)

    def _actor_learner(self, critic: Any) -> NormalisedActor:
        return NormalisedActor(
            critic,
            lr=self.actor_lr,
            offset=self.step_offset,
            baseline=self.baseline,
            fresh_actions=self.fresh_actions,
            entropy_bonus=self.entropy_bonus,
        )

    def _changed(self, changes: dict[str, Any]) -> Self:
        only_total = "total_steps" in changes and changes.get("actor_steps") is None
        algo = super()._changed(changes | {"actor_steps": None} if only_total else changes)
        if algo.actor_steps is None:
            return algo
        total = algo.actor_steps * algo.steps_per_iteration
        if as_count("total_steps", changes.get("total_steps", total)) != total:
            raise ValueError(
                f"give actor_steps or total_steps, not both: actor_steps={algo.actor_steps} makes "
                f"{total:,} environment steps"
            )
        return dataclasses.replace(algo, total_steps=total)


def _critic_action(actor: Any, draw: jax.Array) -> jax.Array:
    return actor.box.squash(draw) if hasattr(actor, "box") else draw
