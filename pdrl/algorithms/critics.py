"""The settings of the actor-critic's critic, and the learners and networks that they describe."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from pdrl.algorithms.layers import Layers
from pdrl.algorithms.on_policy import OnPolicy
from pdrl.core.module import Metrics
from pdrl.core.operators import Evaluation
from pdrl.core.schedules import LinearDecay
from pdrl.core.settings import Real, choice, count, factory, flag, real
from pdrl.core.transition import Transition
from pdrl.experience.minibatches import windows
from pdrl.learners.descent import Optimizer, optimizer_setting
from pdrl.learners.fitted_critic import FittedCritic
from pdrl.learners.saddle_point import SaddlePoint

# The settings that only one of the learners has.
LEARNERS = {
    "fitted": ("warm_start", "averaging", "projection", "critic_radius"),
    "saddle-point": ("lr_ratio", "correction", "dual_penalty", "trace_steps", "dual"),
}


class WithCritic(OnPolicy):
    """An algorithm that evaluates its own policy from rollouts. The defaults are the paper's."""

    deciding_settings = ("critic_learner", "projection")

    critic_learner: str = choice(LEARNERS, "fitted", "the critic's update rule")
    target_updates: int = count(1, "J: rollouts in an iteration, each followed by a critic fit")
    critic_steps: int = count(256, "L: replay steps in a target update")
    batch_size: int = count(1, "transitions in a replay step")
    critic_lr: Real | None = real(None, "the critic's step size; None: 1 / sqrt(critic_steps)")
    lr_floor: Real = real(1.0, "share of critic_lr left at the end", high=1.0, positive=True)
    optimizer: Optimizer = optimizer_setting(
        "sgd", "the critic's: a function of the rate or a name"
    )
    trace_decay: Real = real(0.0, "lambda of the critic's returns", high=1.0)
    sampled: bool = flag(True, "draw a discrete next action rather than average over it")

    critic_network: str = choice(("scaled", "mlp", "cnn"), "scaled", "the critic's function class")

    warm_start: bool = flag(False, "start each target update from the last, not from new weights")
    averaging: bool = flag(True, "end a target update at the mean of its iterates")
    projection: bool = flag(True, "keep each layer near its initial weights")
    critic_radius: Real | None = real(None, "how near; None: 1 / (1 - gamma)", positive=True)

    lr_ratio: Real = real(1.0, "critic_lr over the dual's step size", positive=True)
    correction: Real = real(0.0, "0 is the plain saddle point, 1 is gradient correction", high=1.0)
    dual_penalty: Real = real(0.0, "L2 weight on the dual's output layer")
    trace_steps: int = count(8, "consecutive steps in a saddle-point critic's lambda-returns")
    dual: Any = factory("your own residual network, as a function of a key")

    def __check_init__(self) -> None:
        if self.critic_network == "scaled" and self.critic is None and not self.hidden:
            raise ValueError("hidden needs at least one width with critic_network='scaled'")

    def _unused_settings(self) -> dict[str, str]:
        unused = {
            name: f"it belongs to critic_learner={learner!r}"
            for learner, names in LEARNERS.items()
            for name in names
            if learner != self.critic_learner
        }
        if not self.projection:
            unused.setdefault("critic_radius", "projection is off")
        return unused | super()._unused_settings()

    def _first_critic(self, key: jax.Array, actor: Any) -> Any:
        primal_key, dual_key = jax.random.split(key)
        networks = [(self.critic or self._value_network())(primal_key)]
        if self.critic_learner == "saddle-point":
            dual = dataclasses.replace(self._value_network(), output_scale=0.0)
            networks.append((self.dual or dual)(dual_key))
        return self._critic_learner(actor).init(*networks)

    def _improve_critic(
        self, key: jax.Array, critic: Any, actor: Any, batch: Transition
    ) -> tuple[Any, Metrics]:
        """L replay steps on a batch with a time axis."""
        learner = self._critic_learner(actor)
        if isinstance(learner, FittedCritic):
            return learner.step(key, critic, batch)
        length = min(self.trace_steps, self.batch_size, len(batch.reward))

        def replay(critic: Any, keys: jax.Array) -> tuple[Any, Metrics]:
            drawn = windows(keys[0], batch, length, math.ceil(self.batch_size / length))
            return learner.step(keys[1], critic, drawn)

        return jax.lax.scan(replay, critic, jax.random.split(key, (self.critic_steps, 2)))

    def _critic_learner(self, actor: Any) -> Any:
        operator = Evaluation(actor, self.sampled)
        rate = self.critic_steps**-0.5 if self.critic_lr is None else self.critic_lr
        fits = self.num_iterations * self.target_updates
        if self.critic_learner == "saddle-point":
            schedule = LinearDecay(fits * self.critic_steps, self.lr_floor)
            return SaddlePoint(
                operator,
                primal_lr=rate,
                dual_lr=rate / self.lr_ratio,
                optimizer=self.optimizer,
                primal_schedule=schedule,
                dual_schedule=schedule,
                correction=self.correction,
                dual_penalty=self.dual_penalty,
                trace_decay=self.trace_decay,
            )
        radius = self.critic_radius
        if radius is None:
            radius = 1 / jnp.maximum(1 - self.gamma, 1e-12)
        return FittedCritic(
            operator,
            steps=self.critic_steps,
            lr=rate,
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            radius=radius if self.projection else None,
            schedule=LinearDecay(fits, self.lr_floor),
            average=self.averaging,
            fresh=None if self.warm_start else self.critic or self._value_network(),
            trace_decay=self.trace_decay,
        )

    def _value_network(self) -> Layers:
        kind = "mlp" if self.critic_network == "scaled" and not self.hidden else self.critic_network
        actions = self.task.num_actions
        action_size = 0 if actions else math.prod(self.task.action_shape)
        return Layers.of(self, kind, actions, duelling=True, action_size=action_size)
