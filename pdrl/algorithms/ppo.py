"""`ppo`: the algorithm of "Proximal Policy Optimization Algorithms", with separate networks."""

import dataclasses

from pdrl.agents.ppo import PPOAgent
from pdrl.algorithms.assembly import Settings, agent_parts, schedule
from pdrl.envs.task import Task
from pdrl.experience.collector import Collector
from pdrl.experience.minibatches import Epochs
from pdrl.learners.clipped_actor import ClippedActor
from pdrl.learners.state_value import StateValue
from pdrl.loops.rollouts import RolloutLoop


def assemble(task: Task, settings: Settings) -> RolloutLoop:
    """A `RolloutLoop` around a `PPOAgent`."""
    loop = settings.build(RolloutLoop, agent=None, collector=settings.build(Collector, task=task))
    epochs = settings.build(Epochs, trace_steps=1)
    each = epochs.num_updates(loop.rollout_steps, loop.collector.num_envs)
    decay = schedule(settings, loop.num_iterations * each)
    agent = settings.build(
        PPOAgent,
        learner=settings.build(StateValue, schedule=decay),
        actor_learner=settings.build(ClippedActor, schedule=decay),
        epochs=epochs,
        **agent_parts(task, settings),
    )
    return dataclasses.replace(loop, agent=agent)
