"""The regulator's Riccati answer against simulation and a scalar closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdrl.envs import registry
from pdrl.envs.task import Task

KEY = jax.random.key(0)


def simulated_cost(params, gains, gamma=1.0):
    """The exact cost of u = -gains[t] x, from the state's covariance, forwards in time."""
    size = len(params.dynamics)
    covariance, cost = np.eye(size) * params.start**2 / 3, 0.0
    for t, k in enumerate(np.asarray(gains, float)):
        cost += gamma**t * np.sum((params.state_cost + k.T @ params.action_cost @ k) * covariance)
        closed = params.dynamics - params.control @ k
        covariance = closed @ covariance @ closed.T + np.eye(size) * params.noise**2 / 3
    return cost


@pytest.mark.parametrize("seed", range(4))
def test_riccati_gains_have_the_stated_cost_and_no_others_do_better(seed):
    env, params = registry.lookup("LQR-pdrl")
    rng = np.random.default_rng(seed)
    root, gamma = rng.normal(size=(3, 3)), rng.uniform(0.7, 1)
    params = params.replace(
        dynamics=rng.normal(size=(3, 3)) / 2,
        control=rng.normal(size=(3, 2)),
        state_cost=root @ root.T,
        max_steps_in_episode=10,
    )
    best = env.riccati(params, gamma)
    assert simulated_cost(params, best.gain, gamma) == pytest.approx(float(best.cost), rel=1e-4)
    for _ in range(10):
        other = best.gain + 0.05 * rng.normal(size=best.gain.shape)
        assert simulated_cost(params, other, gamma) > best.cost


def test_a_scalar_system_has_the_golden_gain():
    env, params = registry.lookup("LQR-pdrl")
    one = np.ones((1, 1))
    params = params.replace(dynamics=one, control=one, state_cost=one, action_cost=one)
    assert env.riccati(params).gain[0, 0, 0] == pytest.approx((np.sqrt(5) - 1) / 2, rel=1e-5)


def test_the_environment_pays_the_riccati_cost_and_never_clips_the_optimum():
    task = Task.of("LQR-pdrl")
    best = task.env.riccati(task.params)

    def episode(key):
        def advance(carry, inputs):
            action = -inputs[0] @ carry[0]
            out = task.step(inputs[1], carry[1], action)
            return (out.obs, out.env_state), (out.reward, action, out.truncated)

        keys = jax.random.split(key, 51)
        return jax.lax.scan(advance, task.reset(keys[0]), (best.gain, keys[1:]))[1]

    reward, action, truncated = jax.vmap(episode)(jax.random.split(KEY, 4000))
    assert -reward.sum(1).mean() == pytest.approx(float(best.cost), rel=0.01)
    assert jnp.abs(action).max() < 0.8 * task.params.max_action
    assert truncated[:, -1].all() and not truncated[:, :-1].any()


@pytest.mark.parametrize(("share", "gamma"), [(0.0, 1.0), (0.7, 0.9)])
def test_excess_cost_is_the_difference_of_exact_costs(share, gamma):
    env, params = registry.lookup("LQR-pdrl")
    best = env.riccati(params, gamma)
    gain = share * best.gain[0]
    found = env.excess_cost(params, lambda key, x: -gain @ x, KEY, 4000, gamma)
    assert found == pytest.approx(
        simulated_cost(params, [gain] * 50, gamma) - float(best.cost), rel=0.03
    )
