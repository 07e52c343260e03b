"""Networks that take a key, and those of `flax.nnx`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from probes import counter, train

import pdrl

KEY = jax.random.key(0)


def with_dropout(outputs):
    def network(key):
        first, second = jax.random.split(key)
        hidden = [eqx.nn.Linear(1, 64, key=first), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.1)]
        return eqx.nn.Sequential([*hidden, eqx.nn.Linear(64, outputs, key=second)])

    return network


class Flax(nnx.Module):
    takes_key = True

    def __init__(self, key):
        rngs = nnx.Rngs(key)
        self.hidden, self.output = nnx.Linear(1, 64, rngs=rngs), nnx.Linear(64, 2, rngs=rngs)
        self.dropout = nnx.Dropout(0.1)

    def __call__(self, obs, key=None):
        hidden = jnp.tanh(self.hidden(obs))
        return self.output(self.dropout(hidden, deterministic=key is None, rngs=key))


@pytest.mark.parametrize(
    "name, networks",
    [
        ("dqn", {"primal": with_dropout(2)}),
        ("pqn", {"primal": Flax}),
        ("pd-q", {"primal": Flax, "dual": with_dropout(2)}),
        ("ac", {"actor": with_dropout(2), "critic": Flax}),
        ("ppo", {"actor": Flax, "critic": with_dropout(1)}),
    ],
)
def test_they_learn_with_dropout_and_act_without_it(name, networks):
    env = counter(terminate_at=2, base_reward=10.0, bonus=10.0)
    algo = pdrl.make(name, env, gamma=0.5, total_steps=51_200, **networks)
    state = train(algo)
    value = algo.value(state, [0.0]) if name == "ppo" else algo.q_values(state, [0.0])[1]
    assert value == pytest.approx(30, rel=0.05)
    np.testing.assert_array_equal(pdrl.evaluate(algo, KEY, state, 50), 40)


def test_each_row_of_each_update_gets_its_own_noise():
    class Noise(eqx.Module):
        size: jax.Array
        takes_key = True

        def __call__(self, obs, key=None):
            return self.size * (jnp.zeros(1) if key is None else jax.random.normal(key, (1,)))

    zeros = jnp.zeros(4000)
    learner, batch = (
        pdrl.TD(pdrl.Optimality(), 0.1),
        pdrl.Transition(zeros, zeros.astype(int), zeros, 1 + zeros, zeros),
    )
    state = learner.init(Noise(jnp.ones(())))
    first, second = (learner.step(key, state, batch)[1] for key in jax.random.split(KEY))
    # Noise in the target too would double the error.
    assert first["td_error"] == pytest.approx(1, abs=0.1) and abs(first["q_value"]) < 0.1
    assert first["q_value"] != second["q_value"]


def test_a_subclass_that_changes_the_call_is_not_bypassed():
    class Shifted(pdrl.MLP):
        def __call__(self, obs):
            return super().__call__(obs) + 100

    algo = pdrl.make("dqn", counter(), preset="paper", primal=lambda key: Shifted(key, 1, 2))
    assert algo.q_values(algo.init(KEY), [0.0]).min() > 95
