"""`ppo`: the clipped actor with a TD critic of state values, in epochs over each rollout."""

import dataclasses
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from pdrl.algorithms.layers import Layers
from pdrl.algorithms.on_policy import ActorCriticState, OnPolicy
from pdrl.algorithms.value_state import in_task_units
from pdrl.core.arguments import guarded
from pdrl.core.calls import call_checked, call_each
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, Module, PyTree, wrap
from pdrl.core.operators import Optimality
from pdrl.core.schedules import LinearDecay
from pdrl.core.settings import Real, choice, count, real
from pdrl.core.transition import Transition
from pdrl.experience.minibatches import count_minibatches, in_pieces, learn_in_epochs
from pdrl.learners.clipped_actor import ClippedActor, Judged
from pdrl.learners.descent import Optimizer, check_network, optimizer_setting
from pdrl.learners.td import TD


class OneAction(Module):
    """A user's state value as the Q of a task with one action, which is what `TD` can learn."""

    network: Any

    def __call__(self, obs: PyTree) -> jax.Array:
        return jnp.atleast_1d(self.network(obs))


class PPO(OnPolicy):
    """The algorithm of "Proximal Policy Optimization Algorithms", with separate networks."""

    epochs: int = count(4, "passes over a rollout")
    batch_size: int = count(64, "transitions in an update")
    trace_decay: Real = real(0.95, "lambda of the returns and advantages", high=1.0)
    clip_range: Real = real(0.2, "how far the probability ratio may move and still earn")
    entropy_bonus: Real = real(0.0, "weight of the policy's entropy, beside unit advantages")
    lr: Real = real(3e-4, "the step size of both networks")
    lr_floor: Real = real(1.0, "share of lr left at the end", high=1.0, positive=True)
    max_grad_norm: Real | None = real(None, "longer gradients are cut to this", positive=True)
    optimizer: Optimizer = optimizer_setting("adam", "a function of the rate, or its optax name")
    critic_network: str = choice(("mlp", "cnn"), "mlp", "the critic's function class")

    def check_runnable(self) -> None:
        if min(self.batch_size, self.steps_per_iteration) < 2:
            raise ValueError(
                "advantages are standardised within a minibatch, so one transition teaches the "
                "actor nothing; batch_size, and num_envs times rollout_steps, must be at least 2"
            )

    @compiled
    def step(self, key: jax.Array, state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
        self._check_state(state, training=True)
        roll_key, update_key = jax.random.split(key)
        judge_key, learn_key = jax.random.split(update_key)
        acting = state.scaling
        state, rollout = self._roll(roll_key, state)
        raw = rollout.steps.transition(self.gamma)
        batch = state.scaling.transition(raw)
        actor, critic = self._actor_learner(state.primal), self._critic_learner()

        def judge(key: jax.Array, piece: Transition) -> tuple[jax.Array, ...]:
            # The policy that acted saw its observations through the scaling of that time.
            policy = state.actor.distribution(acting.obs(piece.obs), piece.reward.shape)
            piece = state.scaling.transition(piece)
            returns = critic.targets(key, state.learner, _actionless(piece))
            value = call_each("critic", state.primal, (1,), piece.reward.shape, piece.obs)[..., 0]
            chance = piece.each(type(policy).log_probability)(policy, piece.action)
            return chance, returns - value, returns

        def update(key: jax.Array, both: Any, rows: tuple[Judged, Transition]) -> Any:
            policy, actor_metrics = actor.step(key, both[0], rows[0])
            learned, metrics = critic.regress(both[1], rows[1], rows[1].reward)
            return (policy, learned), actor_metrics | metrics

        chance, advantage, returns = in_pieces(judge_key, judge, raw, self.batch_size)
        rows = (
            Judged(batch.obs, batch.action, chance, advantage),
            _actionless(batch)._replace(reward=returns),
        )
        (policy, learned), metrics = learn_in_epochs(
            learn_key, update, (state.policy, state.learner), rows, self.epochs, self.batch_size
        )
        metrics = in_task_units(metrics, state.scaling.reward_factor, critic)
        metrics["value"] = metrics.pop("q_value")
        state = dataclasses.replace(
            state, iteration=state.iteration + 1, policy=policy, learner=learned
        )
        experience, episodes = state.experience.report()
        return dataclasses.replace(state, experience=experience), metrics | episodes

    @guarded
    def value(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        """The critic's value of one raw observation, in the environment's reward units."""
        return self._value(state, self.task.observations.convert(obs))

    def q_values(self, state: ActorCriticState, obs: PyTree) -> NoReturn:
        """Refuse, and say what to call."""
        raise TypeError("ppo learns the values of states, not of actions; call value(state, obs)")

    @compiled
    def _value(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        self._check_state(state, training=False)
        return self._values(state, obs)[0] / state.scaling.reward_factor

    def _values(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        return call_checked("critic", state.primal, (1,), state.scaling.obs(obs))

    def _first_critic(self, key: jax.Array, actor: Any) -> Any:
        if self.critic is None:
            return self._critic_learner().init(Layers.of(self, self.critic_network, 1)(key))
        own = self.critic(key)
        check_network("critic", own)
        return self._critic_learner().init(OneAction(wrap(own)))

    def _actor_learner(self, critic: Any) -> ClippedActor:
        return ClippedActor(
            clip_range=self.clip_range, entropy_bonus=self.entropy_bonus, **self._descent
        )

    def _critic_learner(self) -> TD:
        return TD(Optimality(), trace_decay=self.trace_decay, **self._descent)

    @property
    def _descent(self) -> dict[str, Any]:
        minibatches, _ = count_minibatches(self.steps_per_iteration, self.batch_size)
        return {
            "lr": self.lr,
            "optimizer": self.optimizer,
            "schedule": LinearDecay(self.num_iterations * self.epochs * minibatches, self.lr_floor),
            "max_grad_norm": self.max_grad_norm,
        }


def _actionless(batch: Transition) -> Transition:
    return batch._replace(action=jnp.zeros(batch.reward.shape, jnp.int32))
