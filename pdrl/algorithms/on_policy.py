"""What the algorithms that learn a policy from its own rollouts have in common."""

import abc
import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from pdrl.algorithms.base import Algorithm
from pdrl.algorithms.policy_networks import build_policy, has_raw_inputs
from pdrl.algorithms.value_networks import check_kinds, refuse_trained, wants_raw_observations
from pdrl.algorithms.value_state import ValueState
from pdrl.core.arguments import guarded
from pdrl.core.compiling import compiled
from pdrl.core.module import PyTree
from pdrl.core.settings import Real, choice, count, factory, flag, real, sizes
from pdrl.experience.rollouts import Chains, Rollout, squashed
from pdrl.experience.scaling import Scaling
from pdrl.networks.box import Box, check_bounds
from pdrl.networks.output_layer import scale_outputs


class ActorCriticState(ValueState):
    """The critic's state, as `learner`, and the actor's, as `policy`."""

    policy: Any

    @property
    def actor(self) -> Any:
        """The last iterate of the policy. It sees normalised observations."""
        return self.policy.actor


class OnPolicy(Algorithm):
    """An actor, a critic, and the rollouts from which they learn."""

    rollout_steps: int = count(256, "steps of each environment in a rollout")
    noise_correlation: Real = real(0.0, "of the policy's noise from step to step", high=1.0)

    actor_network: str = choice(("mlp", "cnn"), "mlp", "the actor's function class")
    actor_hidden: tuple[int, ...] | None = sizes(None, "the actor's widths; None: hidden")  # type: ignore[arg-type]
    initial_std: Real = real(0.5, "of a Gaussian policy, before squashing", positive=True)
    state_dependent_std: bool = flag(True, "a network gives a Gaussian policy's deviation")
    actor: Any = factory("your own policy, or its logits or mean, as a function of a key")
    critic: Any = factory("your own value network, as a function of a key")

    def __check_init__(self) -> None:
        check_kinds(self)
        if self.task.num_actions is None:
            check_bounds(*self.task.action_bounds())

    @abc.abstractmethod
    def _first_critic(self, key: jax.Array, actor: Any) -> Any:
        """The first state of the critic's learner."""

    @abc.abstractmethod
    def _actor_learner(self, critic: Any) -> Any:
        """The actor's update rule."""

    @abc.abstractmethod
    def _values(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        """What the critic gives at one raw observation, with its shape checked."""

    @property
    def steps_per_iteration(self) -> int:
        return self.rollout_steps * self.num_envs

    @compiled
    def init(self, key: jax.Array) -> ActorCriticState:
        agent_key, env_key = jax.random.split(key)
        actor_key, critic_key = jax.random.split(agent_key)
        actor = build_policy(self, actor_key)
        critic = self._first_critic(critic_key, actor)
        # A user's state value comes in a wrapper, as `network`.
        networks = (getattr(critic.primal, "network", critic.primal), getattr(critic, "dual", None))
        raw = has_raw_inputs(actor) or any(map(wants_raw_observations, networks))
        normalise = self.normalise_obs and not raw
        if normalise and not all(self.task.observations.categories):
            refuse_trained("actor", self.actor)
            refuse_trained("critic", self.critic)
        if self.task.num_actions is None:
            # The actor's box is the one in which the critic sees actions.
            box = Box.of(*self.task.action_bounds())
            actor = eqx.tree_at(lambda a: a.box, actor, box.unit() if normalise else box)
        state = ActorCriticState(
            iteration=jnp.zeros((), jnp.int32),
            experience=Chains.start(self.task, env_key, self.num_envs),
            policy=self._actor_learner(critic.primal).init(actor),
            learner=critic,
            scaling=Scaling.start(self.task.observations, normalise, self.reward_scale),
        )
        self._values(state, self.task.observations.zeros())  # Refuses a misshapen critic now.
        return state

    @guarded
    def act(self, key: jax.Array, state: ActorCriticState, obs: PyTree) -> jax.Array:
        return self._act(state, self.task.observations.convert(obs))

    @guarded
    def sample(self, key: jax.Array, state: ActorCriticState, obs: PyTree) -> jax.Array:
        """An action drawn from the policy at one raw observation, where `act` gives its mode."""
        return self._sample(key, state, self.task.observations.convert(obs))

    @compiled
    def _act(self, state: ActorCriticState, obs: PyTree) -> jax.Array:
        return squashed(self.task, self._policy_at(state, obs).mode)

    @compiled
    def _sample(self, key: jax.Array, state: ActorCriticState, obs: PyTree) -> jax.Array:
        policy = self._policy_at(state, obs)
        return squashed(self.task, policy.draw(jax.random.normal(key, policy.noise_shape)))

    def _policy_at(self, state: ActorCriticState, obs: PyTree) -> Any:
        self._check_state(state, training=False)
        return state.actor.distribution(state.scaling.obs(obs))

    def _roll(self, key: jax.Array, state: ActorCriticState) -> tuple[ActorCriticState, Rollout]:
        """One rollout, and the state with its environments and its scaling brought up to date."""
        chains, rollout = state.experience.roll(
            self.task,
            key,
            lambda obs: state.actor.distribution(state.scaling.obs(obs), (self.num_envs,)),
            self.rollout_steps,
            self.noise_correlation,
        )
        scaling = state.scaling.update(
            rollout.steps.obs,
            rollout.steps.transition(self.gamma) if self.normalise_rewards else None,
            self.reward_scale,
        )
        critic = state.learner
        if self.normalise_rewards:
            growth = scaling.growth_since(state.scaling)
            critic = scale_outputs(critic, state.primal, self._critic_inputs, growth)
        state = dataclasses.replace(state, experience=chains, scaling=scaling, learner=critic)
        return state, rollout

    @property
    def _critic_inputs(self) -> tuple[PyTree, ...]:
        """The shapes of what the critic is called with."""
        return (self.task.observations.template,)
