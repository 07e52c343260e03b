"""DQN as people write it by hand: flax, flashbax, optax, and one `vmap` of one `scan`."""

import flashbax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax


class QNetwork(nn.Module):
    hidden: tuple[int, ...]
    actions: int

    @nn.compact
    def __call__(self, x):
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.actions)(x)


def make_train(work):
    """A function from a key to the trained weights of one run."""
    env, env_params = gymnax.make(work.env)
    network = QNetwork(work.hidden, env.num_actions)
    optimizer = optax.adam(work.lr)
    buffer = flashbax.make_flat_buffer(
        max_length=work.buffer_size,
        min_length=work.batch_size,
        sample_batch_size=work.batch_size,
        add_batch_size=work.num_envs,
    )
    explore = optax.linear_schedule(1.0, 0.02, work.iterations // 10)

    def loss(weights, target, pair):
        now, later = pair.first, pair.second
        future = network.apply(target, later["obs"]).max(-1)
        goal = now["reward"] + 0.99 * (1 - now["done"]) * future
        values = network.apply(weights, now["obs"])
        chosen = jnp.take_along_axis(values, now["action"][:, None], -1)[:, 0]
        return jnp.mean((chosen - goal) ** 2)

    def iterate(carry, i):
        key, weights, target, optimizer_state, memory, env_state, obs = carry
        key, coin_key, action_key, env_key, sample_key = jax.random.split(key, 5)
        action = jnp.where(
            jax.random.uniform(coin_key, (work.num_envs,)) < explore(i),
            jax.random.randint(action_key, (work.num_envs,), 0, env.num_actions),
            network.apply(weights, obs).argmax(-1),
        )
        next_obs, env_state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(env_key, work.num_envs), env_state, action, env_params
        )
        item = {"obs": obs, "action": action, "reward": reward, "done": terminated | truncated}
        memory = buffer.add(memory, item)

        def learn(weights, optimizer_state):
            gradient = jax.grad(loss)(weights, target, buffer.sample(memory, sample_key).experience)
            updates, optimizer_state = optimizer.update(gradient, optimizer_state)
            return optax.apply_updates(weights, updates), optimizer_state

        weights, optimizer_state = jax.lax.cond(
            buffer.can_sample(memory), learn, lambda *same: same, weights, optimizer_state
        )
        due = i % (work.target_period // work.num_envs) == 0
        target = jax.lax.cond(due, lambda: weights, lambda: target)
        return (key, weights, target, optimizer_state, memory, env_state, next_obs), None

    def train(key):
        key, env_key, network_key = jax.random.split(key, 3)
        env_keys = jax.random.split(env_key, work.num_envs)
        obs, env_state = jax.vmap(env.reset, (0, None))(env_keys, env_params)
        weights = network.init(network_key, obs)
        item = {"obs": obs[0], "action": jnp.int32(0), "reward": 0.0, "done": False}
        start = (key, weights, weights, optimizer.init(weights), buffer.init(item), env_state, obs)
        return jax.lax.scan(iterate, start, jnp.arange(work.iterations))[0][1]

    return train
