"""A training loop of your own, from the collector, the replay buffer, the scaling and a learner."""

import jax
import jax.numpy as jnp

import pdrl


def main(iterations=15_000):
    collector = pdrl.Collector("CartPole-v1", num_envs=4)
    replay, scaling = pdrl.Replay(20_000, 64, n_step=5), pdrl.Scaling(reward_scale=0.05)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), 2e-3, 5e-4, "adam", correction=1, dual_penalty=1)

    def iterate(carry, i):
        envs, buffer, scale, learned = carry
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), i), 4)
        greedy = jax.vmap(learned.primal)(scale.obs(envs.obs)).argmax(1)
        explore = jax.random.bernoulli(keys[0], 0.05, (4,))
        envs, step = collector.step(keys[1], envs, jnp.where(explore, 1 - greedy, greedy))
        buffer = replay.add(buffer, step, i)
        scale = scaling.update(scale, step.transition(0.99))
        batch, _ = replay.sample(keys[2], buffer, i, 0.99)
        learned, _ = learner.step(keys[3], learned, scale.transition(batch))
        envs, metrics = collector.report(envs)
        return (envs, buffer, scale, learned), metrics["train_return"]

    q = pdrl.MLP(jax.random.key(1), 4, 2, (32, 32), layer_norm=True, duelling=True)
    envs, scale = collector.init(jax.random.key(2)), scaling.init(collector.task.observations)
    start = envs, replay.init(collector), scale, learner.init(q, pdrl.Head(32, 2))
    _, returns = jax.lax.scan(iterate, start, jnp.arange(iterations))
    print("mean training return over the last fifth:", score := returns[-iterations // 5 :].mean())
    return score


if __name__ == "__main__":
    main()
