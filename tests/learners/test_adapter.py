"""Users' own learners, in the off-policy algorithms and as the critic of `ac`."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from probes import counter, train

import pdrl

KEY = jax.random.key(0)


class State(NamedTuple):
    primal: Any
    dual: Any = None


class Sarsa(eqx.Module):
    lr: float = 0.05

    def init(self, primal, damping=0.0):
        assert damping == 0.0  # A second parameter is not a dual just because it is there.
        return State(primal)

    def step(self, key, state, batch):
        def q(network, obs, action):
            return jax.vmap(lambda obs, action: network(obs)[action])(obs, action)

        target = batch.reward + batch.discount * q(state.primal, batch.next_obs, batch.next_action)
        gradient = jax.grad(lambda n: optax.l2_loss(q(n, batch.obs, batch.action), target).mean())
        updates = jax.tree.map(lambda g: -self.lr * g, gradient(state.primal))
        return State(optax.apply_updates(state.primal, updates)), {}


@pytest.mark.parametrize(
    "learner", [Sarsa(), pdrl.TD(pdrl.Evaluation(), 3e-3, "adam", trace_decay=0.5)]
)
def test_ac_learns_with_a_critic_learner_of_the_user_s(learner):
    env = counter(terminate_at=2, base_reward=10.0, bonus=10.0)
    algo = pdrl.make("ac", env, gamma=0.5, critic_learner=learner, total_steps=50_000)
    state = train(algo)
    assert algo.act(KEY, state, [0.0]) == 1
    assert algo.q_values(state, [0.0])[1] == pytest.approx(30, rel=0.02)
    assert algo.replace(lr=0.25).settings["critic_learner.lr"] == 0.25


def test_ac_takes_a_dual_rate_in_place_of_the_ratio():
    algo = pdrl.make("ac", "CartPole-v1", critic_learner="saddle-point", dual_lr=0.0)
    first = algo.init(KEY)
    after, _ = algo.step(KEY, first)
    assert eqx.tree_equal(after.dual, first.dual) and not eqx.tree_equal(after.primal, first.primal)
    assert algo.lr_ratio is None


@pytest.mark.parametrize(
    "init, has_dual",
    [
        (lambda self, primal, dual: State(primal, dual), True),
        (lambda self, primal, dual=None: State(primal, dual), True),
        (lambda self, q, mu: State(q, mu), True),
        (Sarsa.init, False),
    ],
)
def test_a_dual_goes_only_to_a_learner_that_asks_for_one(init, has_dual):
    learner = type("Own", (Sarsa,), {"init": init})()
    state = jax.eval_shape(pdrl.make("pd-q", counter(), learner=learner).init, KEY)
    assert (state.dual is not None) == has_dual


def test_an_operator_that_a_learner_calls_itself_works_in_the_task_s_units():
    class Probe(Sarsa):
        operator: Any = eqx.field(default_factory=lambda: pdrl.Soft(2.0))
        metric_units = {"bonus": 1}  # noqa: RUF012

        def step(self, key, state, batch):
            return state, {"bonus": self.operator.value(jnp.zeros(2), None)}

    algo = pdrl.make("dqn", counter(base_reward=500.0), learner=Probe())
    assert algo.step(KEY, algo.init(KEY))[1]["bonus"] == pytest.approx(2 * np.log(2))


def test_an_empty_subclass_is_the_same_algorithm():
    class Same(pdrl.TD):
        pass

    first, second = (
        train(
            pdrl.make("pqn", "CartPole-v1", learner=cls(pdrl.Optimality(), 0.1, trace_decay=0.9)), 2
        )
        for cls in (pdrl.TD, Same)
    )
    assert eqx.tree_equal(first.primal, second.primal)


def test_a_subclass_with_its_own_step_is_treated_as_a_user_s_learner():
    class Probe(pdrl.TD):
        metric_units = {"bonus": 1}  # noqa: RUF012

        def step(self, key, state, batch):
            return state, {"bonus": self.operator.value(jnp.zeros(2), None)}

    algo = pdrl.make("dqn", counter(base_reward=500.0), learner=Probe(pdrl.Soft(2.0), 0.1))
    assert algo.step(KEY, algo.init(KEY))[1]["bonus"] == pytest.approx(2 * np.log(2))
    with pytest.raises(ValueError, match="prioritised needs a learner that honours"):
        algo.replace(prioritised=True)


@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_a_subclass_s_regress_needs_no_key(name):
    class Idle(pdrl.TD):
        def regress(self, state, batch, targets):
            return state, {"target": targets.mean()}

    algo = pdrl.make(name, counter(), learner=Idle(pdrl.Optimality(), 0.1))
    assert "target" in jax.eval_shape(algo.step, KEY, jax.eval_shape(algo.init, KEY))[1]


def test_a_field_with_a_built_in_setting_s_name_is_the_learner_s_own():
    class Named(Sarsa):
        schedule: str = eqx.field(static=True, default="none")
        gamma: float = 0.1

    algo = pdrl.make("dqn", counter(), learner=Named()).with_settings({"schedule": "step"})
    algo = algo.with_settings({"gamma": 0.5})
    assert algo.learner.schedule == "step"
    assert (algo.gamma, algo.learner.gamma) == pytest.approx((0.5, 0.1))
