"""What every algorithm has in common."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np

from pdrl.algorithms.effects import honoured
from pdrl.algorithms.synonyms import unknown_setting
from pdrl.core.module import Metrics, Module, PyTree, unwrap
from pdrl.core.settings import Configured, Real, choice, count, flag, real, setting_fields, sizes
from pdrl.core.shapes import check_like
from pdrl.core.versions import Versioned
from pdrl.networks.mlp import ACTIVATIONS

MAX_ITERATIONS = 2**31 - 1


class State(Module):
    """The state of one run.

    Attributes:
        iteration: The calls of `step` so far. Every other counter that runs share derives from it.
        experience: Environments and replay: all that training needs and acting does not.
    """

    iteration: jax.Array
    experience: Any

    def without_experience(self) -> Self:
        """A small state that can still act and be evaluated, but cannot train."""
        return dataclasses.replace(self, experience=None)

    def parts(self) -> dict[str, PyTree]:
        """The networks, by the names that error messages use."""
        return {n: getattr(self, n) for n in ("primal", "dual", "actor") if hasattr(self, n)}


class Algorithm(Configured, Versioned):
    """A complete description of a run. Build one with `pdrl.make`."""

    # These decide which other names exist, so `replace` applies them first.
    deciding_settings: ClassVar[tuple[str, ...]] = ()

    name: str = eqx.field(static=True)
    task: Any  # a Task, or a Dataset
    gamma: Real = real(0.99, "discount factor", high=1.0)
    total_steps: int = count(100_000, "environment steps in a run", high=math.inf)
    num_envs: int = count(1, "environments stepped together")

    hidden: tuple[int, ...] = sizes((64, 64), "widths of the hidden layers")
    activation: str = choice(ACTIVATIONS, "relu", "of the hidden layers")
    layer_norm: bool = flag(False, "standardise each hidden layer")

    normalise_obs: bool = flag(False, "standardise observations by running statistics")
    normalise_rewards: bool = flag(False, "divide rewards by a running, robust unit")
    reward_scale: Real = real(1.0, "factor on the rewards that networks see", positive=True)

    @classmethod
    def adapt_preset(
        cls, values: dict[str, Any], task: Any, given: dict[str, Any]
    ) -> dict[str, Any]:
        """A preset's settings, fitted to a task before the user's (`given`) are applied."""
        if not task.interactive:
            raise TypeError("env is a dataset, and this algorithm must collect its own experience")
        return values

    def __check_init__(self) -> None:
        if self.num_iterations > MAX_ITERATIONS:
            raise ValueError(
                f"total_steps={self.total_steps:,} takes {self.num_iterations:,} iterations, and "
                f"the limit is {MAX_ITERATIONS:,}; lower total_steps or raise num_envs"
            )

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The first state of a run."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any) -> tuple[Any, Metrics]:
        """Collect experience, then learn. Metrics are scalars in the environment's units."""

    @abc.abstractmethod
    def act(self, key: jax.Array, state: Any, obs: PyTree) -> jax.Array:
        """The learned policy's action for one raw observation, with no added exploration."""

    @property
    def stochastic(self) -> bool:
        """Whether `act` depends on its key."""
        return False

    @property
    def steps_per_iteration(self) -> int:
        """The environment steps in one call of `step`."""
        return self.num_envs

    @property
    def num_iterations(self) -> int:
        """The calls of `step` that make `total_steps`."""
        return math.ceil(self.total_steps / self.steps_per_iteration)

    def env_steps(self, state: State) -> Any:
        """The environment steps that `state` has taken, in 64 bits. Call it outside `jit`."""
        return np.asarray(state.iteration, np.int64) * self.steps_per_iteration

    def check_runnable(self) -> None:
        """Refuse settings with which a run of `num_iterations` would learn nothing."""

    @property
    def settings(self) -> dict[str, Any]:
        """Every name that `replace` takes, with its value.

        The environment's parameters appear as "env.NAME", and the fields of a user's own learner
        or operator as "learner.NAME" and "operator.NAME".
        """
        values = {name: unwrap(getattr(self, name)) for name in self._own_settings()}
        for owner in ("learner", "operator"):
            if dataclasses.is_dataclass(part := values.get(owner)):
                fields = dataclasses.fields(part)
                values |= {f"{owner}.{f.name}": getattr(part, f.name) for f in fields}
        return values | {f"env.{name}": value for name, value in self.task.parameters.items()}

    def full_name(self, name: str) -> str:
        """`name` as `settings` spells it. A prefix such as "env." may be left out."""
        known = self.settings
        matches = [full for full in known if name in (full, full.partition(".")[2])]
        if matches:
            return matches[0]
        if name in setting_fields(self):
            raise ValueError(f"{name} has no effect here: {self._unused_settings()[name]}")
        short = dict.fromkeys(full.rpartition(".")[2] for full in known)
        raise ValueError(unknown_setting(self.name, name, short))

    def replace(self, **settings: Any) -> Self:
        """A checked copy with other settings. One that would have no effect is refused."""
        return honoured(self.with_settings, settings)

    def with_settings(self, given: Mapping[str, Any]) -> Self:
        """A copy with other settings, whether or not they have an effect."""
        algo, settings = self, dict(given)
        for name in self.deciding_settings:
            if name in settings and algo.full_name(name) == name:
                algo = algo._changed({name: settings.pop(name)})
        changes: dict[str, dict[str, Any]] = {"": {}, "env": {}, "learner": {}, "operator": {}}
        for name, value in settings.items():
            owner, _, field = algo.full_name(name).rpartition(".")
            changes[owner][field] = value
        own = changes.pop("")
        if parameters := changes.pop("env"):
            own["task"] = algo.task.with_parameters(**parameters)
        for owner, fields in changes.items():
            if fields:
                part = dataclasses.replace(unwrap(getattr(algo, owner)), **fields)
                algo = dataclasses.replace(algo, **{owner: part})
        return algo._changed(own)

    def _changed(self, changes: dict[str, Any]) -> Self:
        """A copy with these fields changed. Subclasses add what a change implies."""
        return dataclasses.replace(self, **changes) if changes else self

    def _unused_settings(self) -> dict[str, str]:
        """The fields that would be ignored as things stand, each with the reason."""
        return {}

    def _own_settings(self) -> list[str]:
        unused = self._unused_settings()
        return [name for name in setting_fields(self) if name not in unused]

    def _check_state(self, state: Any, training: bool) -> None:
        """Refuse a state that these settings could not have made, naming the part."""
        expected = jax.eval_shape(self.init, jax.random.key(0))
        if not isinstance(state, type(expected)):
            raise TypeError(f"state must come from {self.name}'s init; got {type(state).__name__}")
        for name, part in expected.parts().items():
            check_like(name, state.parts().get(name), part)
        if not training:
            check_like("state", state.without_experience(), expected.without_experience())
        elif state.experience is None and expected.experience is not None:
            raise ValueError("state has no environments or buffer, so it can act but not train")
        else:
            check_like("state", state, expected)
