"""The policy that an on-policy algorithm's settings describe."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from pdrl.algorithms.value_networks import wants_raw_observations
from pdrl.core.module import Module, PyTree, unwrap
from pdrl.core.settings import Real
from pdrl.core.shapes import check_shape
from pdrl.envs.task import Task
from pdrl.networks.encoding import Flatten
from pdrl.networks.mlp import MLP
from pdrl.networks.policies import Categorical, GaussianPolicy, SoftmaxPolicy

# The first policy is then nearly the same everywhere: uniform, or centred in the box.
OUTPUT_SCALE = 0.01


class Shaped(Module):
    """A network's vector, in the shape of an action."""

    network: MLP
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, obs: PyTree) -> jax.Array:
        return self.network(obs).reshape(self.shape)

    def batched(self, obs: PyTree) -> tuple[jax.Array, jax.Array]:
        """As `MLP.batched`."""
        outputs, features = self.network.batched(obs)
        return outputs.reshape(-1, *self.shape), features


def build_policy(
    task: Task,
    key: jax.Array,
    own: Callable[[jax.Array], Any] | None,
    initial_std: Real,
    **layers: Any,
) -> Any:
    """A softmax or Gaussian policy for the task.

    Args:
        task: Gives the sizes and the bounds.
        key: Draws the weights.
        own: The user's function from a key to a policy, or to the network of logits or means.
        initial_std: Of a Gaussian's draws.
        **layers: `MLP`'s arguments.
    """
    first_key, second_key = jax.random.split(key)

    def mlp(key: jax.Array, bias: Real = 0.0) -> Any:
        size = task.num_actions or math.prod(task.action_shape)
        flatten = Flatten(task.observations.categories)
        network = MLP(
            key, task.observations.size, size, output_scale=OUTPUT_SCALE, flatten=flatten, **layers
        )
        network = eqx.tree_at(lambda n: n.output.bias, network, network.output.bias + bias)
        return network if task.num_actions else Shaped(network, task.action_shape)

    policy = (own or mlp)(first_key)
    if not hasattr(policy, "distribution"):
        if task.num_actions:
            policy = SoftmaxPolicy(policy)
        else:
            log_std = mlp(second_key, jnp.log(initial_std))
            policy = GaussianPolicy(policy, log_std, *task.action_bounds())
    _check_fit(task, policy)
    return policy


def has_raw_inputs(policy: Any) -> bool:
    """Whether any of a policy's networks is written for raw observations."""
    parts = (getattr(policy, field.name) for field in dataclasses.fields(policy))
    return any(wants_raw_observations(unwrap(part)) for part in parts)


def _check_fit(task: Task, policy: Any) -> None:
    distribution = policy.distribution(task.observations.zeros())
    if isinstance(distribution, Categorical) != bool(task.num_actions):
        needed = "SoftmaxPolicy" if task.num_actions else "GaussianPolicy"
        raise TypeError(f"actor must be a {needed} for the actions of {task.label}")
    shape = (task.num_actions,) if task.num_actions else task.action_shape
    check_shape("the output of actor", distribution[0], shape)
