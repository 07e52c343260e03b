"""Algorithms by name, and `make`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pdrl.algorithms import presets
from pdrl.algorithms.actor_critic import ActorCritic
from pdrl.algorithms.base import Algorithm
from pdrl.algorithms.effects import honoured
from pdrl.algorithms.ppo import PPO
from pdrl.algorithms.primal_dual import PrimalDualEvaluation, PrimalDualQ, PrimalDualSoftQ
from pdrl.algorithms.semi_gradient import SemiGradient
from pdrl.core.settings import unknown
from pdrl.envs import registry
from pdrl.envs.task import Task
from pdrl.experience.dataset import Dataset


class Entry(NamedTuple):
    """An algorithm's class, and a line about it."""

    cls: type[Algorithm]
    summary: str


ALGORITHMS = {
    "pd-q": Entry(PrimalDualQ, "Q-learning as a saddle point (the paper's Algorithm 1)"),
    "pd-eval": Entry(PrimalDualEvaluation, "policy evaluation as a saddle point (Algorithm 2)"),
    "pd-soft-q": Entry(PrimalDualSoftQ, "soft Q-learning as a saddle point (Algorithm 3)"),
    "qrc": Entry(PrimalDualQ, "pd-q with gradient correction and a regularised dual"),
    "ac": Entry(ActorCritic, "the last-iterate actor-critic"),
    "dqn": Entry(SemiGradient, "Q-learning with replay and a target network (a baseline)"),
    "pqn": Entry(SemiGradient, "Q-learning from rollouts, with neither (a baseline)"),
    "ppo": Entry(PPO, "proximal policy optimisation (a baseline)"),
}


def make(name: str, env: Any, *, preset: str | None = None, **settings: Any) -> Any:
    """An algorithm on an environment: a preset's settings, then yours.

    Args:
        name: One of the names that `pdrl list` prints, such as "pd-q".
        env: A gymnax name, an `(env, params)` pair, a `FiniteMDP` or a `Dataset`.
        preset: "tuned", "general", "rollouts", "paper" or "theory". The default is "tuned" if
            this task has tuned settings, and "general" if not.
        **settings: Settings of the algorithm, or parameters of the environment. One that would
            have no effect is refused.
    """
    return honoured(builder(name, env, preset), settings)


def builder(name: str, env: Any, preset: str | None) -> Callable[[Mapping[str, Any]], Algorithm]:
    """The function from a user's settings to the algorithm, whether or not they have an effect."""
    name = canonical_name(name)
    cls = ALGORITHMS[name].cls
    first: Any = env if isinstance(env, Dataset) else Task.of(env)

    def on(task: Any, given: Mapping[str, Any]) -> Algorithm:
        chosen = presets.settings(name, task.name, task.observations.are_images, preset, given)
        values = cls.adapt_preset(chosen, task, dict(given))
        return cls(name=name, task=task, **values).with_settings(given)

    def build(given: Mapping[str, Any]) -> Algorithm:
        algo = on(first, given)
        # A preset suits the observations, and a parameter may have changed those.
        return algo if algo.task.observations == first.observations else on(algo.task, given)

    return build


def canonical_name(name: str) -> str:
    """An algorithm's name as `ALGORITHMS` spells it."""
    spelled = str(name).lower().replace("_", "-")
    if spelled in ALGORITHMS:
        return spelled
    if name in registry.names():
        raise ValueError(f"{name} is an environment; the algorithm comes first, as in qrc {name}")
    raise ValueError(unknown("algorithm", name, ALGORITHMS))
