"""Learning from logged data."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import counter, train

import pdrl

KEY = jax.random.key(0)
STATES, GAMMA = 4, 0.8
POLICY = np.array([0.2, 0.8])


def log(size=2000):
    rng = np.random.default_rng(0)
    obs, action = rng.integers(STATES, size=size), rng.integers(2, size=size)
    return {
        "observations": obs,
        "actions": action,
        "rewards": 50.0 * (obs - action) + rng.normal(size=size),
        "next_observations": (obs + action + rng.integers(2, size=size)) % STATES,
        "terminations": rng.random(size) < 0.1,
    }


def fixed_point(data, value):
    """Value iteration on the data's own empirical model."""
    q, cell = np.zeros((STATES, 2)), data["observations"] * 2 + data["actions"]
    for _ in range(200):
        future = GAMMA * ~data["terminations"] * value(q)[data["next_observations"]]
        q = (np.bincount(cell, data["rewards"] + future) / np.bincount(cell)).reshape(q.shape)
    return q


@pytest.mark.trains
@pytest.mark.parametrize(
    "name, settings, value",
    [
        ("pd-eval", {"policy": lambda obs: POLICY}, lambda q: q @ POLICY),
        ("qrc", {}, lambda q: q.max(1)),
    ],
)
def test_a_sweep_finds_the_values_of_the_data_s_own_model(name, settings, value):
    algo = pdrl.make(name, pdrl.Dataset(**log()), gamma=GAMMA, **settings)
    result = pdrl.sweep(algo, seeds=2, evals=2)
    learned = [algo.q_values(result.state(seed=1), s) for s in range(STATES)]
    expected = fixed_point(log(), value)
    np.testing.assert_allclose(learned, expected, atol=0.03 * np.abs(expected).max())
    assert "return" not in result.metrics and not result.metrics["diverged"].any()


def test_a_run_s_state_holds_no_copy_of_the_data():
    sizes = [
        sum(x.size for x in jax.tree.leaves(pdrl.make("pd-q", pdrl.Dataset(**log(n))).init(KEY)))
        for n in (100, 2000)
    ]
    assert sizes[0] == sizes[1]


def test_a_policy_learned_offline_is_scored_in_an_environment():
    time, action = np.tile([0.0, 1, 2], 20)[:, None], np.arange(60) % 2
    data = pdrl.Dataset(time, action, 1 + action, time + 1, time == 2)
    algo = pdrl.make("dqn", data, total_steps=2000)
    state = train(algo)
    np.testing.assert_array_equal(pdrl.evaluate(algo, KEY, state, 2, env=counter(bonus=1.0)), 6)
    with pytest.raises(TypeError, match="env="):
        pdrl.evaluate(algo, KEY, state)


@pytest.mark.parametrize(
    "respell",
    [np.ndarray.tolist, jnp.asarray, lambda x: x[:, None], lambda x: x[:, None].tolist()],
    ids=["lists", "jax", "columns", "lists of columns"],
)
def test_every_spelling_gives_the_same_dataset(respell):
    respelled = pdrl.Dataset(**{name: respell(x) for name, x in log(50).items()})
    assert eqx.tree_equal(respelled, pdrl.Dataset(**log(50)))


def test_a_table_of_floats_works():
    floats = {name: x.astype(np.float64) for name, x in log(50).items()}
    assert eqx.tree_equal(pdrl.Dataset(**floats, num_states=STATES), pdrl.Dataset(**log(50)))


def with_row_3(name, value):
    rows = log(6)[name].tolist()
    return {name: [*rows[:3], value, *rows[4:]]}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"rewards": [1.0] * 5}, "rewards has 5 rows and actions has 6, so row 5"),
        ({"observations": [[0, 0]] * 3 + [[0]] * 3}, "observations is ragged: row 3"),
        (with_row_3("rewards", np.nan), "rewards must be finite; row 3"),
        (with_row_3("rewards", None), "rewards must be finite; row 3"),
        (with_row_3("rewards", 1e300), "rewards must be finite; row 3"),
        (with_row_3("next_observations", np.inf), "next_observations must be finite; row 3"),
        (with_row_3("actions", -1), "actions must be whole.*row 3"),
        (with_row_3("actions", 0.5), "actions must be whole.*row 3"),
        (with_row_3("actions", 2) | {"num_actions": 2}, "actions must be whole.*row 3"),
        (with_row_3("terminations", 0.99), "terminations must be True or False; row 3"),
        ({"actions": ["left"] * 6}, "actions must hold numbers"),
        ({"actions": []}, "actions must have one row"),
        ({"rewards": np.zeros((6, 2))}, "rewards must have one number a row"),
        ({"observations": np.zeros((6, 2))}, r"observations has shape \(6, 2\)"),
    ],
)
def test_bad_data_is_refused_by_array_and_row(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pdrl.Dataset(**log(6) | change)


def test_what_needs_an_environment_is_refused():
    data = pdrl.Dataset(**log(50))
    with pytest.raises(TypeError, match="dataset"):
        pdrl.make("ac", data)
    with pytest.raises(ValueError, match="n_step has no effect"):
        pdrl.make("pd-q", data, n_step=3)


@pytest.mark.parametrize(
    "name, respell",
    [("rewards", np.ma.asarray), ("observations", lambda x: x[:, None]), ("actions", list)],
)
def test_a_masked_row_is_refused_and_an_empty_mask_is_fine(name, respell):
    column = log(6)[name]
    with pytest.raises(ValueError, match=f"{name} is masked at row 3"):
        pdrl.Dataset(**log(6) | {name: respell(np.ma.array(column, mask=np.arange(6) == 3))})
    unmasked = pdrl.Dataset(**log(6) | {name: respell(np.ma.array(column, mask=False))})
    assert eqx.tree_equal(unmasked, pdrl.Dataset(**log(6)))
