"""A finite MDP as arrays. It is the parameters of a gymnax environment, and what `exact` solves."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from pdrl.core.settings import Configured, Real, as_count, real
from pdrl.envs import registry

MAX_TRANSITIONS = 2**24
# Lets probabilities typed to four places, such as 0.3333, through. Rows are then rescaled.
SUM_TOLERANCE = 1e-3


class Params(Configured):
    """An environment's parameters, with the `replace` that gymnax's own have."""

    def replace(self, **changes: Any) -> Self:
        """A checked copy with other fields."""
        return dataclasses.replace(self, **changes)


class FiniteMDP(Params):
    """A finite MDP. Every field is an array leaf, so MDPs of one size share a program and vmap.

    Attributes:
        transitions: P(next | state, action), with shape (states, actions, states).
        rewards: With shape (states, actions), or (states, actions, states) by next state.
        start: The first state's distribution. By default it is uniform where not terminal.
        terminal: For each state, whether entering it ends the episode. Its own rows are unused.
        features: What the agent sees of each state, with shape (states, size). By default it
            sees the state's number.
        reward_noise: The standard deviation of Gaussian noise on each reward.
        max_steps_in_episode: Where episodes are cut. Values ignore it, as learners do.
    """

    transitions: Any
    rewards: Any
    start: Any = None
    terminal: Any = None
    features: Any = None
    reward_noise: Real = real(0.0)
    max_steps_in_episode: Any = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        transitions = _numbers("transitions", self.transitions)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2] or 0 in shape:
            raise ValueError(f"transitions must have shape (states, actions, states); got {shape}")
        check_size(*shape[:2])
        self.rewards = _numbers("rewards", self.rewards, shape[:2], shape)
        self.terminal = _flags("terminal", self.terminal, shape[0])
        self.transitions = _distributions("transitions", transitions, self.terminal[:, None])
        self.start = _start(self.start, self.terminal)
        if self.features is not None:
            features = _numbers("features", self.features)
            if features.ndim not in (1, 2) or len(features) != shape[0] or features.size == 0:
                raise ValueError(
                    f"features must have shape ({shape[0]}, size); got {features.shape}"
                )
            self.features = features.reshape(shape[0], -1)
        if not _traced(self.max_steps_in_episode):
            limit = as_count("max_steps_in_episode", self.max_steps_in_episode)
            self.max_steps_in_episode = np.asarray(min(limit, 2**31 - 1), np.int32)

    @property
    def num_states(self) -> int:
        """The number of states, terminal ones included."""
        return self.transitions.shape[-1]

    @property
    def num_actions(self) -> int:
        """The number of actions."""
        return self.transitions.shape[-2]

    @property
    def observations(self) -> jax.Array:
        """Each state's observation."""
        if self.features is None:
            return jnp.arange(self.num_states, dtype=jnp.int32)
        return jnp.asarray(self.features)

    @property
    def mean_rewards(self) -> jax.Array:
        """The expected reward of each state and action; 0 at a terminal state."""
        rewards = self.rewards
        rewards = rewards if rewards.ndim == 2 else jnp.sum(self.transitions * rewards, axis=-1)
        return jnp.where(self.terminal[:, None], 0, rewards)

    @property
    def continuing(self) -> jax.Array:
        """`transitions` without the moves from or into a terminal state."""
        return jnp.where(self.terminal[:, None, None] | self.terminal, 0, self.transitions)

    @property
    def env(self) -> tuple[Any, Self]:
        """The `(env, params)` pair, as `pdrl.make` takes it and `gymnax.make` returns it."""
        registry.names()  # Imports gymnax in a way that is safe inside a trace.
        from pdrl.envs.finite import SHARED

        return SHARED, self


class Griddable(Params):
    """The parameters of an environment with a continuous state that a finite MDP approximates."""

    def grid(self) -> FiniteMDP:
        """That MDP, whose `features` are the observations at the grid's points."""
        raise NotImplementedError


def as_mdp(env: Any) -> FiniteMDP:
    """The MDP behind a `FiniteMDP`, a name, an `(env, params)` pair, or an algorithm's task."""
    found = registry.lookup(env) if isinstance(env, str) else env
    found = found[-1] if isinstance(found, tuple | list) and found else found
    found = getattr(found, "params", getattr(found, "default_params", found))
    if isinstance(found, Griddable):
        return found.grid()
    if not isinstance(found, FiniteMDP):
        given = repr(env) if isinstance(env, str) else type(found).__name__
        raise TypeError(
            "mdp must be a pdrl.FiniteMDP, or the name or (env, params) pair of an environment "
            f"with exact answers, such as 'Garnet-pdrl'; got {given}"
        )
    return found


def as_table(name: str, mdp: FiniteMDP, values: Any) -> Any:
    """One number for each state and action, from an array or from a function of the observation."""
    if callable(values):
        function = values
        values = jax.vmap(lambda obs: jnp.asarray(function(obs)))(mdp.observations)
    return _numbers(name, values, (mdp.num_states, mdp.num_actions), finite=False)


def as_policy(name: str, mdp: FiniteMDP, policy: Any) -> Any:
    """Action probabilities for each state, from what `as_table` takes. None is uniform."""
    if policy is None:
        return np.full((mdp.num_states, mdp.num_actions), 1 / mdp.num_actions, _float())
    table = as_table(name, mdp, policy)
    return table if _traced(table) else _distributions(name, table, mdp.terminal)


def check_size(states: int, actions: int) -> None:
    """Refuse an MDP whose dense arrays would be too large."""
    if states * actions * states > MAX_TRANSITIONS:
        raise ValueError(
            f"{states:,} states and {actions:,} actions make {states * actions * states:,} "
            f"transitions, and the limit is {MAX_TRANSITIONS:,}"
        )


def _float() -> Any:
    return jax.dtypes.canonicalize_dtype(float)


def _traced(*arrays: Any) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def _first(name: str, bad: np.ndarray) -> tuple[str, tuple[int, ...]]:
    """The first entry that is `bad`, as it is written and as an index."""
    index = tuple(np.argwhere(bad)[0].tolist())
    return name + (str(list(index)) if index else ""), index


def _numbers(name: str, value: Any, *shapes: tuple[int, ...], finite: bool = True) -> Any:
    """`value` as floats with one of these shapes: NumPy's unless traced, so they can be checked."""
    try:
        module = jnp if _traced(*jax.tree.leaves(value)) else np
        with np.errstate(over="ignore"):
            array = module.asarray(value, _float())
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if shapes and array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {wanted}; got {array.shape}")
    if finite and not _traced(array) and not np.isfinite(array).all():
        entry, index = _first(name, ~np.isfinite(array))
        raise ValueError(f"{name} must be finite; {entry} is {array[index]}")
    return array


def _flags(name: str, value: Any, size: int) -> Any:
    flags = _numbers(name, np.zeros(size) if value is None else value)
    if flags.shape != (size,) or not (_traced(flags) or np.isin(flags, (0, 1)).all()):
        raise ValueError(f"{name} must hold True or False for each of {size} states; got {value}")
    return flags.astype(bool)


def _distributions(name: str, rows: Any, unused: Any = False) -> Any:
    """`rows`, once each is known to be a distribution. `unused` ones may be anything."""
    if _traced(rows, unused):
        return rows
    if (rows < 0).any():
        entry, index = _first(name, rows < 0)
        raise ValueError(f"{name} must hold probabilities; {entry} is {rows[index]:g}")
    sums = rows.sum(-1, dtype=np.float64)
    if (bad := ~(abs(sums - 1) <= SUM_TOLERANCE) & ~np.asarray(unused)).any():
        entry, index = _first(name, bad)
        raise ValueError(
            f"{name} must sum to 1 over its last axis; {entry} sums to {sums[index]:g}"
        )
    # Rows that are right but for rounding are left alone, so that a copy equals its original.
    rescale = (abs(sums - 1) > 4 * np.finfo(rows.dtype).eps) & (sums > 0)
    return (rows / np.where(rescale, sums, 1)[..., None]).astype(rows.dtype)


def _start(start: Any, terminal: Any) -> Any:
    if not _traced(terminal) and terminal.all():
        raise ValueError("terminal must leave at least one state that is not terminal")
    start = ~terminal / (~terminal).sum() if start is None else start
    start = _distributions("start", _numbers("start", start, terminal.shape))
    if not _traced(start, terminal) and (bad := terminal & (start > 0)).any():
        raise ValueError(f"start must be 0 at terminal states; {_first('start', bad)[0]} is not")
    return start
