"""Finite MDPs as environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy_mdp import Problem, assert_close

import pdrl
from pdrl import exact
from pdrl.envs import registry
from pdrl.envs.task import Task
from pdrl.exact.values import as_mdp

KEY = jax.random.key(0)
COIN = {"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [[1], [0]]}


def shares(shape, *indices):
    counts = np.zeros(shape)
    np.add.at(counts, tuple(np.ravel(i) for i in indices), 1)
    return counts / counts.sum()


@pytest.mark.parametrize("independent", [False, True])
def test_steps_follow_the_arrays(independent):
    p = Problem.random(1)
    mdp = p.mdp(max_steps_in_episode=3, reward_noise=0.5)
    task = Task.of((exact.iid(mdp, p.policy) if independent else mdp).env)

    def step(carry, keys):
        obs, position = carry
        action = jax.random.categorical(keys[0], jnp.log(p.policy)[obs])
        out = task.step(keys[1], position, action)
        return (out.obs, out.env_state), (obs, action, out)

    obs, action, out = jax.lax.scan(step, task.reset(KEY), jax.random.split(KEY, (50_000, 2)))[1]
    wanted = p.visits(10_000 if independent else 3)[..., None] * p.transitions
    np.testing.assert_allclose(shares(wanted.shape, obs, action, out.final_obs), wanted, atol=0.005)
    np.testing.assert_array_equal(out.terminated, p.terminal[out.final_obs])
    noise = out.reward - p.rewards[obs, action, out.final_obs]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.5), abs=0.01)
    if independent:
        pairs, states = shares((6, 6), obs[:-1], obs[1:]), wanted.sum((1, 2))
        np.testing.assert_allclose(pairs, np.outer(states, states), atol=0.005)


def test_sampler_draws_from_the_sampling_distribution():
    p = Problem.random(1)
    batch = exact.Sampler(p.mdp(max_steps_in_episode=2), 0.5, p.policy)(KEY, 50_000)
    wanted = p.visits(2)[..., None] * p.transitions
    found = shares(wanted.shape, batch.obs, batch.action, batch.next_obs)
    np.testing.assert_allclose(found, wanted, atol=0.005)
    np.testing.assert_array_equal(batch.discount, 0.5 * ~p.terminal[batch.next_obs])


def test_ready_mdps_work_by_name():
    stems = ("Spiral", "ASplit", "APresplit", "RandomWalk", "Boyan", "Garnet", "SlipperyGrid")
    for name in ["Baird-pdrl", *(stem + end for stem in stems for end in ("-pdrl", "-iid-pdrl"))]:
        algo = pdrl.make("pd-eval", name)
        assert algo.task.name == name
        assert algo.task.observations.num_states == as_mdp(name).num_states
        assert (algo.gamma == 1) == name.startswith(("ASplit", "APresplit", "RandomWalk", "Boyan"))


def test_features_are_what_the_agent_sees():
    env, params = exact.FiniteMDP(**COIN, start=[0, 1], features=[[1, 2], [3, 4]]).env
    assert env.reset(KEY, params)[0].tolist() == [3, 4]
    assert env.observation_space(params).shape == (2,)


def test_rounded_probabilities_are_rescaled_and_changes_are_checked():
    mdp = exact.FiniteMDP(np.full((3, 1, 3), 0.3333), np.ones((3, 1)))
    assert_close(exact.optimal_q(mdp, 0.99), np.full((3, 1), 100))
    with pytest.raises(ValueError, match="must sum to 1"):
        pdrl.make("pd-q", mdp.env, transitions=np.ones((3, 1, 3)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"transitions": np.eye(2)}, r"shape \(states, actions, states\)"),
        ({"transitions": [[[0.5, 0.5]], [[1]]]}, "transitions must be a rectangular array"),
        ({"transitions": [[[0.5, 0.5]], [[0.5, 0.4]]]}, r"transitions\[1, 0\] sums to 0.9"),
        ({"transitions": [[[1.5, -0.5]], [[0, 1]]]}, r"transitions\[0, 0, 1\] is -0.5"),
        ({"transitions": np.broadcast_to(0.0, (3000, 2, 3000))}, "the limit is"),
        ({"rewards": [1, 0]}, r"rewards must have shape \(2, 1\) or \(2, 1, 2\)"),
        ({"rewards": [[0], [np.nan]]}, r"rewards\[1, 0\] is nan"),
        ({"start": [1, 1]}, "start sums to 2"),
        ({"start": [0, 1], "terminal": [False, True]}, "start must be 0 at terminal"),
        ({"terminal": [1]}, "True or False for each of 2"),
        ({"terminal": [True, True]}, "at least one state"),
        ({"features": np.eye(3)}, "features must have shape"),
        ({"reward_noise": -1}, "reward_noise"),
        ({"max_steps_in_episode": 0}, "max_steps_in_episode"),
    ],
)
def test_bad_arrays(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        exact.FiniteMDP(**COIN | fields)


def test_garnet():
    mdp = exact.garnet(3, states=50, actions=8, branching=4)
    assert ((mdp.transitions > 0).sum(-1) == 4).all()
    assert (mdp.rewards.mean(), mdp.rewards.std()) == pytest.approx((0, 1), abs=0.15)
    np.testing.assert_array_equal(exact.garnet(jax.random.key(3), 50, 8, 4).rewards, mdp.rewards)
    with pytest.raises(ValueError, match="limit"):
        exact.garnet(0, states=10**6)


def test_slippery_grid():
    mdp = exact.slippery_grid(["SG", "H."], slip=0.2)
    # Going right reaches the goal, or slips up into the wall, or down into the hole.
    assert_close(mdp.transitions[0, 1], [0.1, 0.8, 0.1, 0])
    assert_close(mdp.mean_rewards[0, 1], 0.7)
    with pytest.raises(ValueError, match="layout"):
        exact.slippery_grid(["S.", "G"])


@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_the_rings_grid_gives_the_closed_form_values(noise):
    env, params = registry.lookup("Ring-pdrl")
    params = params.replace(noise=noise)
    x = np.asarray(as_mdp((env, params)).observations, float)
    # Each Fourier mode is an eigenfunction of a step, and the mean reward is the mode -cos.
    damping, shift = np.exp(-2 * (np.pi * noise) ** 2), 0.2 * np.pi
    onward = (
        -damping * np.cos(2 * np.pi * x + [-shift, shift]) / (1 - 0.9 * damping * np.cos(shift))
    )
    wanted = -np.cos(2 * np.pi * x) + [-0.5, 0.5] * np.sin(4 * np.pi * x) + 0.9 * onward
    assert_close(exact.policy_q((env, params), 0.9), wanted, 2e-5)

    batch = exact.Sampler((env, params), 0.9)(KEY, 20_000)
    turn = np.exp(2j * np.pi * np.asarray(batch.next_obs - batch.obs)[:, 0])
    assert abs(turn[batch.action == 1].mean() - damping * np.exp(1j * shift)) < 0.02


def test_only_the_very_classes_of_gymnax_and_pdrl_count_as_bundled():
    cartpole, ring = (registry.lookup(name)[0] for name in ("CartPole-v1", "Ring-pdrl"))

    class Mine(type(cartpole)):
        name = "Mine-misc"

    assert registry.is_bundled(cartpole) and registry.is_bundled(ring)
    assert registry.is_bundled(exact.garnet(0).env[0]) and not registry.is_bundled(Mine())
