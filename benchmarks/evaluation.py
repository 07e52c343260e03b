"""How near `pd-eval` comes to a policy's value with its default settings, as a Markdown table.

    python benchmarks/evaluation.py [NAME=NUMBER]...

A value is the mean over the task's first states. The truth is exact for a table, and otherwise the
mean of Monte Carlo returns.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import pdrl

pdrl.use_cpu_cores()  # Importing gymnax starts JAX, so this comes first.

import gymnax  # noqa: E402
from gymnax.environments import environment, spaces  # noqa: E402

SEEDS, ROWS, EPISODES = 4, 100_000, 10_000


@struct.dataclass
class VectorState(environment.EnvState):
    x: jax.Array


class System(environment.Environment):
    """Three actions, a start that is uniform in a box, and `move(x, action, noise)`.

    That gives the next state, the reward, and whether the episode has ended.
    """

    def __init__(self, low, high, move, limit=200):
        self.low, self.high, self.move, self.limit = np.array(low), np.array(high), move, limit

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.limit)

    def reset_env(self, key, params):
        x = jax.random.uniform(key, self.low.shape, minval=self.low, maxval=self.high)
        return x, VectorState(time=0, x=x)

    def step_env(self, key, state, action, params):
        x, reward, ended = self.move(state.x, action, jax.random.normal(key))
        return x, VectorState(time=state.time + 1, x=x), reward, ended, {}

    def action_space(self, params):
        return spaces.Discrete(3)


def tanks(gamma):
    """Two tanks in series, in litres, with a pump of three speeds and a random demand."""

    def move(x, action, noise):
        levels = jnp.array([0.9 * x[0] + 50 * action, 0.98 * x[1] + 0.12 * x[0] - 50 - 15 * noise])
        return levels, -0.5 * action - (x[1] - 500) ** 2 / 20_000, False

    def rule(x):
        return (x.sum() < 1100).astype(int) + (x.sum() < 900)

    return continuous(System([200, 200], [800, 800], move), rule, gamma)


def room(gamma):
    """A room and the air outside, in kelvin, with a heater that costs money."""

    def move(x, action, noise):
        inside, outside = x
        following = [inside + 0.1 * (outside - inside) + action, 0.95 * outside + 14.1 + noise / 2]
        return jnp.array(following), -0.03 * action - 0.02 * jnp.abs(inside - 293), False

    def rule(x):
        return (x[0] < 294).astype(int) + (x[0] < 292)

    return continuous(System([285, 278], [298, 286], move), rule, gamma)


def fishery(gamma):
    """A stock in tonnes that grows logistically, and three sizes of catch."""

    def move(x, action, noise):
        catch = 0.08 * action * x
        stock = (x - catch) * jnp.exp(0.2 * (1 - x / 1e5) + 0.05 * noise)
        return stock, 900 * catch[0], False

    def rule(x):
        return (x[0] > 4e4).astype(int) + (x[0] > 6e4)

    return continuous(System([2e4], [9e4], move), rule, gamma)


def descent(gamma):
    """A lander's height and speed. Fuel costs, and so does the speed at which it touches down."""

    def move(x, action, noise):
        speed = x[1] - 0.15 + 0.15 * action + 0.03 * noise
        landed = x[0] + speed <= 0
        return jnp.array([x[0] + speed, speed]), -0.2 * action - 10 * landed * speed**2, landed

    def rule(x):
        return 2 * (x[1] < -0.5 - 0.02 * x[0])

    return continuous(System([30, -1], [60, 0], move), rule, gamma)


def warehouse(size=12):
    """Orders of 0 to 2 units, a random demand, and a 1% chance each day that the season ends."""
    transitions, rewards = np.zeros((size + 1, 3, size + 1)), np.zeros((size + 1, 3))
    for stock, order, demand in np.ndindex(size, 3, 3):
        held = min(stock + order, size - 1)
        transitions[stock, order, max(held - demand, 0)] += 0.33
        rewards[stock, order] += (50 * min(held, demand) - 20 * order - held) / 3
    transitions[:, :, size] = 0.01
    states = np.arange(size + 1)
    policy = np.where(states[:, None] < 4, [0.1, 0.2, 0.7], [0.6, 0.3, 0.1])
    return pdrl.FiniteMDP(transitions, rewards, terminal=states == size), policy


def queue(size=15):
    """Action 1 admits customers, who pay 3 when served. Each waiting customer costs 0.1."""
    transitions, states = np.zeros((size, 2, size)), np.arange(size)
    for action, arrival in enumerate((0.1, 0.6)):
        transitions[states, action, np.minimum(states + 1, size - 1)] += arrival
        transitions[states, action, np.maximum(states - 1, 0)] += 0.4
        transitions[states, action, states] += 0.6 - arrival
    rewards = np.tile((1.2 * (states > 0) - 0.1 * states)[:, None], 2)
    admit = np.where(states < 4, 0.9, 0.2)
    return pdrl.FiniteMDP(transitions, rewards), np.stack([1 - admit, admit], 1)


def gambler(goal=20):
    """Stakes of 1 or 2 on a coin that wins 55% of the time. Reaching the goal pays 1,000."""
    transitions, states = np.zeros((goal + 1, 2, goal + 1)), np.arange(goal + 1)
    for action, stake in enumerate((1, 2)):
        transitions[states, action, np.minimum(states + stake, goal)] += 0.55
        transitions[states, action, np.maximum(states - stake, 0)] += 0.45
    rewards = np.broadcast_to(1000.0 * (states == goal), transitions.shape)
    mdp = pdrl.FiniteMDP(transitions, rewards, terminal=states % goal == 0)
    return mdp, np.tile([0.7, 0.3], (goal + 1, 1))


def garnet():
    rng = np.random.default_rng(7)
    transitions = rng.dirichlet(np.full(50, 0.05), (50, 4))
    return pdrl.FiniteMDP(transitions, rng.gamma(2, 0.005, (50, 4))), rng.dirichlet(np.ones(4), 50)


def noisy(rule, epsilon):
    return lambda obs: epsilon / 3 + (1 - epsilon) * jax.nn.one_hot(rule(obs), 3)


def play(env, params, policy, key, copies, steps):
    """Steps of a policy, as a dataset's arguments, with the axes (copy, time)."""

    def advance(carry, key):
        obs, state = carry
        act_key, step_key = jax.random.split(key)
        action = jax.random.categorical(act_key, jnp.log(policy(obs)))
        following, state, reward, terminated, _, info = env.step(step_key, state, action, params)
        return (following, state), (obs, action, reward, info["final_observation"], terminated)

    def one(key):
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(advance, env.reset(keys[0], params), keys[1:])[1]

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(key, copies)))


def tabular(mdp, table, gamma):
    """An environment, a policy, a behaviour, first states, their weights, and the true value."""
    moves = np.einsum("sa,sat->st", table, np.asarray(mdp.continuing, np.float64))
    rewards = np.sum(table * np.asarray(mdp.mean_rewards, np.float64), 1)
    truth = mdp.start @ np.linalg.solve(np.eye(len(table)) - gamma * moves, rewards)
    policy, uniform = jnp.asarray(table), jnp.full(mdp.num_actions, 1 / mdp.num_actions)
    return mdp.env, lambda s: policy[s], lambda s: uniform, np.arange(len(table)), mdp.start, truth


def continuous(env, rule, gamma):
    """As `tabular`, for a rule that the policy follows 80% of the time, and the log 50%."""
    pair = _, params = env, env.default_params
    policy, steps = noisy(rule, 0.2), round(7 / (1 - gamma))
    endless = params.replace(max_steps_in_episode=steps + 1)
    copies = min(EPISODES, 10**7 // steps)
    obs, _, rewards, _, ended = play(env, endless, policy, jax.random.key(1), copies, steps)
    running = np.cumsum(ended, 1) - ended == 0
    truth = np.mean(np.sum(rewards * running * gamma ** np.arange(steps), 1))
    return pair, policy, noisy(rule, 0.5), obs[:, 0], np.full(copies, 1 / copies), truth


def swinging(name, velocity, gamma):
    return continuous(gymnax.make(name)[0], lambda obs: 2 * (obs[velocity] > 0), gamma)


HELD_OUT = [
    ("a random MDP of 50 states", "continuing", 0.9, lambda g: tabular(*garnet(), g)),
    ("a queue of 15 states", "continuing", 0.999, lambda g: tabular(*queue(), g)),
    ("a warehouse of 12 states", "ending", 0.99, lambda g: tabular(*warehouse(), g)),
    ("a heated room", "continuing", 0.9, room),
    ("a fishery", "continuing", 0.999, fishery),
    ("a lander", "ending", 0.999, descent),
]
TUNED_ON = [
    ("a gambler with 21 states", "ending", 0.999, lambda g: tabular(*gambler(), g)),
    ("two tanks", "continuing", 0.999, tanks),
    ("MountainCar-v0", "ending", 0.99, lambda g: swinging("MountainCar-v0", 1, g)),
    ("Acrobot-v1", "ending", 0.99, lambda g: swinging("Acrobot-v1", 5, g)),
]


@jax.jit
def values(algo, state, obs, probabilities):
    return jnp.sum(jax.vmap(lambda obs: algo.q_values(state, obs))(obs) * probabilities, 1)


def errors(source, policy, first, weights, truth, settings):
    algo = pdrl.make("pd-eval", source, policy=policy, **settings)
    result, probabilities = pdrl.sweep(algo, SEEDS, evals=1, episodes=1), jax.vmap(policy)(first)
    states = (result.state(seed=seed) for seed in range(SEEDS))
    found = np.array([weights @ values(algo, state, first, probabilities) for state in states])
    return f"{found.mean() / truth - 1:+.1%} | {np.abs(found / truth - 1).max():.1%}"


if __name__ == "__main__":
    given = {name: float(x) for name, _, x in (arg.partition("=") for arg in sys.argv[1:])}
    print("| problem | kind | gamma | value | online | worst seed | logged | worst seed |")
    print("| --- " * 8 + "|")
    for label, kind, gamma, build in HELD_OUT + TUNED_ON:
        pair, policy, behaviour, *answer = build(gamma)
        rows = play(*pair, behaviour, jax.random.key(2), 50, ROWS // 50)
        log = pdrl.Dataset(*(x.reshape(ROWS, *x.shape[2:]) for x in rows))
        cells = [errors(x, policy, *answer, given | {"gamma": gamma}) for x in (pair, log)]
        print(
            f"| {label} | {kind} | {gamma} | {answer[-1]:.4g} | {' | '.join(cells)} |", flush=True
        )
