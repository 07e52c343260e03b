"""An environment's parameters are honoured, with all that follows from them, or refused."""

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces
from probes import Counter, ProbeParams

import pdrl
from pdrl.envs.task import Task
from pdrl.sweeps.experiment import Experiment

KEY = jax.random.key(0)
CARTPOLE = "CartPole-v1"
START = np.array([0.1, -0.4, 0.15, 1.5], np.float32)
PHYSICS = [
    {"masscart": 3.0},
    {"masspole": 0.7},
    {"length": 1.25},
    {"masscart": 0.4, "masspole": 0.3, "length": 0.2},
]


def gymnasium_step(physics):
    env = gymnasium.make(CARTPOLE).unwrapped
    env.reset(seed=0)
    for name, value in physics.items():
        setattr(env, name, value)
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    env.state = START.astype(float)
    return env.step(1)[0]


def our_step(task):
    fields = dict(zip(("x", "x_dot", "theta", "theta_dot"), START, strict=True))
    return task.step(KEY, task.reset(KEY)[1].replace(**fields), jnp.array(1)).final_obs


def as_pair(physics):
    env, params = gymnax.make(CARTPOLE)
    return pdrl.make("dqn", (env, params.replace(**physics)))


WAYS = {
    "setting": lambda physics: pdrl.make("dqn", CARTPOLE, **physics),
    "replace": lambda physics: pdrl.make("dqn", CARTPOLE).replace(**physics),
    "pair": as_pair,
}


@pytest.mark.parametrize("physics", PHYSICS, ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_cartpole_steps_as_gymnasium_s_does(way, physics):
    got = our_step(WAYS[way](physics).task)
    np.testing.assert_allclose(got, gymnasium_step(physics), atol=1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_cartpole_s_traced_masses_too(way):
    masses = np.array([0.1, 0.5, 2.0])
    got = jax.jit(jax.vmap(lambda x: our_step(WAYS[way]({"masspole": x}).task)))(masses)
    np.testing.assert_allclose(got, [gymnasium_step({"masspole": x}) for x in masses], atol=1e-6)


def test_cartpole_s_masses_as_axes():
    algo = pdrl.make("dqn", CARTPOLE, total_steps=16, num_envs=1, hidden=(), buffer_size=256)
    grid = {"masscart": [1.0, 3.0], "length": [0.5, 0.2]}
    metrics = {"spin": lambda algo, state: our_step(algo.task)[3]}
    got = pdrl.sweep(algo, 1, grid, evals=1, episodes=1, metrics=metrics).metrics["spin"]
    want = [[gymnasium_step({"masscart": m, "length": x})[3] for x in (0.5, 0.2)] for m in (1, 3)]
    np.testing.assert_allclose(got.squeeze(), want, atol=1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_a_derived_parameter_must_agree(way):
    agreeing = WAYS[way]({"masscart": 2.0, "total_mass": 2.1})
    np.testing.assert_allclose(our_step(agreeing.task), gymnasium_step({"masscart": 2}), atol=1e-6)
    with pytest.raises(ValueError, match=r"total_mass follows from masscart and masspole.* 1\.1 "):
        WAYS[way]({"total_mass": 5.0})
    with pytest.raises(ValueError, match="polemass_length follows from masspole and length"):
        WAYS[way]({"length": 2.0, "polemass_length": 0.3})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "name, value",
    [
        ("max_steps_in_episode", 4294967301),
        ("max_steps_in_episode", 2**31),
        ("max_steps_in_episode", 2**64 + 5),
        ("gravity", 1e39),
    ],
)
def test_a_value_that_would_overflow_is_refused(way, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        WAYS[way]({name: value})


def test_overflow_in_an_array_or_an_axis_is_refused_and_the_largest_value_is_kept():
    with pytest.raises(ValueError, match="reward_timestep must be a valid int32"):
        pdrl.make("dqn", "DiscountingChain-bsuite", reward_timestep=[1, 3, 10, 30, 2**32 + 7])
    with pytest.raises(ValueError, match="max_steps_in_episode must be a valid int32"):
        pdrl.sweep(pdrl.make("dqn", CARTPOLE), grid={"max_steps_in_episode": [5, 4294967301]})
    largest = pdrl.make("dqn", CARTPOLE, max_steps_in_episode=2**31 - 1)
    assert largest.task.params.max_steps_in_episode == 2**31 - 1


@struct.dataclass
class SizedParams(ProbeParams):
    arms: int = 2
    states: int = 4
    width: int = struct.field(pytree_node=False, default=1)


class Sized(Counter):
    """Pays the number of the arm that is pulled."""

    @property
    def default_params(self):
        return SizedParams(base_reward=0.0, bonus=1.0, max_steps_in_episode=1)

    def show(self, state, params):
        return {"last": params.states - 1, "ones": jnp.ones(params.width)}

    def action_space(self, params):
        return spaces.Discrete(params.arms)

    def observation_space(self, params):
        ones = spaces.Box(0, 1, (params.width,))
        return spaces.Dict({"last": spaces.Discrete(params.states), "ones": ones})


SIZED = Sized()


@pytest.mark.parametrize(
    "settings, actions, inputs",
    [({"arms": 4}, 4, 5), ({"states": 7}, 2, 8), ({"width": 3, "arms": 3}, 3, 7)],
)
def test_spaces_follow_their_parameters(settings, actions, inputs):
    algo = pdrl.make("dqn", SIZED, **settings)
    assert algo.task.observations.size == inputs
    assert algo.q_values(algo.init(KEY), algo.task.reset(KEY)[0]).shape == (actions,)


def test_sizes_as_axes():
    algo = pdrl.make("dqn", SIZED, total_steps=600, num_envs=1, network="linear", lr=0.05)
    result = pdrl.sweep(algo, 1, {"arms": [2, 4]}, evals=1, episodes=1)
    np.testing.assert_array_equal(result.metrics["final_return"].squeeze(), [1, 3])
    widths = Experiment(algo, grid={"width": [1, 2, 5], "states": [3, 6]})
    assert [x.task.observations.size for x in widths.algos] == [4, 7, 5, 8, 8, 11]


def test_a_size_cannot_be_traced_but_other_parameters_beside_it_can():
    algo = pdrl.make("dqn", SIZED)
    for name in ("arms", "states", "width"):
        with pytest.raises(TypeError, match=f"{name} fixes the"):
            jax.vmap(lambda n, name=name: algo.replace(**{name: n}).gamma)(jnp.array([2, 3]))

    def last_arm(algo):
        task = algo.task
        return task.step(KEY, task.reset(KEY)[1], task.num_actions - 1).reward

    assert jax.jit(lambda x: last_arm(algo.replace(arms=4, bonus=x)))(2.0) == 6
    assert jax.jit(lambda algo, x: last_arm(algo.replace(bonus=x, terminate_at=9)))(algo, 2.0) == 2


def test_a_shape_that_gymnax_would_trace_is_refused_by_name():
    class Unmarked(Counter):
        def show(self, state, params):
            return jnp.zeros(params.terminate_at)

    with pytest.raises(TypeError, match=r"terminate_at is used as a shape.*pytree_node=False"):
        Task.of(Unmarked())
