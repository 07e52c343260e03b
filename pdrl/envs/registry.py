"""Environments by name. gymnax is imported late: it takes seconds and starts the XLA backend."""

import functools
import importlib
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

import jax

from pdrl.core.settings import unknown
from pdrl.envs import library

# These show only zeros and ones, as floats. No declared space can promise that.
BINARY = tuple(
    f"{game}-MinAtar" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
)
# gymnax's and pdrl's own environments have names that end so. Their code reads nothing mutable.
SUITES = (
    *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
    *("-MinAtar", "-bsuite", "-misc", "-pdrl"),
)


def names() -> list[str]:
    """Every name that `pdrl.make` accepts as an environment."""
    return list(_gymnax().registered_envs)


def lookup(name: str) -> tuple[Any, Any]:
    """The `(env, params)` pair with this name, in any letter case."""
    spelling = {known.lower(): known for known in names()}
    if name.lower() not in spelling:
        raise ValueError(
            unknown("environment", name, names(), "`pdrl list` shows gymnax's and pdrl's")
        )
    return _built(name if name in names() else spelling[name.lower()])


def registered_name(env: Any) -> str | None:
    """The name under which `env`'s very class is registered. A subclass or wrapper has none."""
    name = getattr(env, "name", None)
    return name if name in names() and type(_built(name)[0]) is type(env) else None


def is_bundled(env: Any) -> bool:
    """Whether `env` runs only gymnax's or pdrl's own code."""
    name = registered_name(env) or ""
    from pdrl.envs.finite import SHARED  # It imports gymnax, which is safe after the line above.

    return env is SHARED or name.endswith(SUITES)


def derivations(params: Any) -> dict[str, tuple[Callable[..., Any], tuple[str, ...]]]:
    """The parameters that follow from others but that gymnax stores: how, and from which."""
    if not isinstance(params, type(_built("CartPole-v1")[1])):
        return {}
    return {
        "total_mass": (operator.add, ("masscart", "masspole")),
        "polemass_length": (operator.mul, ("masspole", "length")),
    }


def has_plain_step(env: Any) -> bool:
    """Whether `env.step` is gymnax's own, which adds only the time limit and the reset."""
    return getattr(type(env), "step", None) is _gymnax().environments.environment.Environment.step


def has_default_time_limit(params: Any) -> bool:
    """Whether `params` kept the limit of one step that it inherits from gymnax's base class."""
    field = getattr(params, "__dataclass_fields__", {}).get("max_steps_in_episode")
    inherited = field is _gymnax().EnvParams.__dataclass_fields__["max_steps_in_episode"]
    return (
        inherited
        and isinstance(params.max_steps_in_episode, int)
        and (params.max_steps_in_episode == 1)
    )


@functools.cache  # Environments hash by identity, so a second instance would recompile.
def _built(name: str) -> tuple[Any, Any]:
    with jax.core.eval_context():
        return _gymnax().make(name)


@functools.cache
def _gymnax() -> Any:
    # Importing inside a trace would leave tracers in gymnax's module-level arrays.
    with jax.core.eval_context():
        import gymnax

        for module in pkgutil.iter_modules(library.__path__):
            importlib.import_module(f"{library.__name__}.{module.name}")
    return gymnax
