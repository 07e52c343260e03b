"""Logged transitions, which can stand where an environment does."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from pdrl.core.calls import call
from pdrl.core.module import Module, Network, PyTree
from pdrl.core.operators import check_probabilities
from pdrl.core.settings import as_count
from pdrl.envs.observations import Observations
from pdrl.experience.replay import Segment
from pdrl.experience.ring import Ring

MAX_INFERRED = 100_000  # More states or actions than this is likelier a mistake than meant.


class Dataset(Module):
    """Transitions, one to a row, for off-policy evaluation and offline control.

    Each argument is a NumPy or JAX array, a list or a column of shape (N, 1).

    Args:
        observations: Of any shape after the first axis, or a dict of such arrays. A single column
            of integers names states; anything else is a measurement.
        actions: Whole numbers from 0.
        rewards: Numbers.
        next_observations: Where each action led, before any reset.
        terminations: True where the episode truly ended. A time-out is False.
        num_actions: The default is the largest action plus 1.
        num_states: For observations that name states. The default is the largest plus 1.
    """

    rows: Ring
    covered: Bool[Array, "*states actions"]  # which have rows, in each state if states are named
    observations: Observations = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    has_gaps: bool = eqx.field(static=True)  # whether any entry of `covered` is False

    label: ClassVar[str] = "logged data"

    def __init__(
        self,
        observations: PyTree,
        actions: PyTree,
        rewards: PyTree,
        next_observations: PyTree,
        terminations: PyTree,
        *,
        num_actions: int | None = None,
        num_states: int | None = None,
    ) -> None:
        action = _column("actions", _numbers("actions", actions))
        size = len(action)
        reward = _column("rewards", _numbers("rewards", rewards, size))
        ended = _column("terminations", _numbers("terminations", terminations, size))
        _refuse("terminations", ended, (ended != 0) & (ended != 1), "must be True or False")
        self.num_actions = _count("actions", "num_actions", num_actions, action)
        action = _indices("actions", action, self.num_actions)

        obs = _leaves("observations", observations, size)
        next_obs = _leaves("next_observations", next_observations, size)
        if num_states is not None or (_names_states(obs) and _names_states(next_obs)):
            obs, next_obs = _column("observations", obs), _column("next_observations", next_obs)
            num_states = _count("observations", "num_states", num_states, np.append(obs, next_obs))
            obs = _indices("observations", obs, num_states)
            next_obs = _indices("next_observations", next_obs, num_states)
        else:
            obs, next_obs = _measurements(obs, next_obs)

        horizon = 1 - ended.astype(np.int32)
        fields = (obs, action, reward[:, None].astype(float), horizon, next_obs)
        rows = Segment(*jax.tree.map(jnp.asarray, fields))
        self.rows = Ring.holding(rows)
        covered = _covered(obs, action, num_states, self.num_actions)
        self.covered, self.has_gaps = jnp.asarray(covered), not covered.all()
        first = jax.tree.map(lambda x: x[0], rows.obs)
        self.observations = Observations.of(first, num_states and _States(num_states))

    @property
    def size(self) -> int:
        """The number of transitions."""
        return self.rows.width

    def check_policy(self, name: str, policy: Network, num_actions: int) -> None:
        """Refuse a policy that does not give probabilities, or takes an action with no rows."""
        with jax.ensure_compile_time_eval():
            obs = jax.tree.map(lambda x: x[0], self.rows.items(slice(1)).obs)
            check_probabilities(name, policy, obs, num_actions)
            missing = ~self.covered.reshape(-1, num_actions).any(0)
            if isinstance(missing, jax.core.Tracer) or not missing.any():
                return
            rows = self.rows.items()
            taken = jax.vmap(lambda obs: call(policy, obs))(rows.next_obs) > 0
            wrong = taken & missing & (rows.horizon > 0)[:, None]
        if not isinstance(wrong, jax.core.Tracer) and np.any(wrong):
            row, action = np.argwhere(wrong)[0]
            raise ValueError(
                f"{name} may take action {action} after row {row}, and the log has no row with "
                "that action, so its value cannot be learned"
            )


class _States(eqx.Module):
    n: int


def _numbers(name: str, given: PyTree, size: int | None = None) -> np.ndarray:
    """`given` as an array of finite numbers with `size` rows."""
    _refuse_masked(name, given)
    try:
        array = np.asarray(given)
    except ValueError:
        shapes = [np.asarray(row, object).shape for row in given]
        row = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"{name} is ragged: row {row} has shape {shapes[row]} and row 0 has {shapes[0]}"
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must have one row for each transition; got {given!r}")
    if size is not None and len(array) != size:
        raise ValueError(
            f"{name} has {len(array)} rows and actions has {size}, so row "
            f"{min(len(array), size)} is missing from one of them"
        )
    if array.dtype.kind == "O":  # Mixed columns of a data frame, or a None among numbers.
        array = np.array([_as_floats(name, array, row) for row in range(len(array))])
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers; row 0 is {array[0].tolist()!r}")
    limit = np.finfo(jax.dtypes.canonicalize_dtype(float)).max
    _refuse(name, array, ~(np.abs(array) <= limit), "must be finite")
    return array


def _refuse_masked(name: str, given: PyTree) -> None:
    """Converting a masked array, or a list of them, would use the values that its mask hides."""
    if isinstance(given, list | tuple):
        rows = [row for row, x in enumerate(given) if np.ma.is_masked(x)]
    else:
        rows = np.argwhere(np.ma.getmask(given))[:1, :1].ravel().tolist()
    if rows:
        raise ValueError(f"{name} is masked at row {rows[0]}; drop such rows or fill them in")


def _covered(obs: PyTree, action: np.ndarray, num_states: int | None, actions: int) -> np.ndarray:
    anywhere = np.bincount(action, minlength=actions) > 0
    if num_states is None:
        return anywhere
    table = np.zeros((num_states, actions), bool)
    table[obs, action] = True
    return np.where(table.any(1, keepdims=True), table, anywhere)


def _as_floats(name: str, array: np.ndarray, row: int) -> np.ndarray:
    try:
        return np.asarray(array[row], float).reshape(np.shape(array[0]))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must hold numbers of one shape; row {row} is {array[row]!r}"
        ) from None


def _leaves(name: str, given: PyTree, size: int) -> PyTree:
    if isinstance(given, dict):
        return {key: _leaves(f"{name}[{key!r}]", value, size) for key, value in given.items()}
    return _numbers(name, given, size)


def _column(name: str, array: PyTree) -> np.ndarray:
    if isinstance(array, dict) or array.size != len(array):
        shape = jax.tree.map(np.shape, array)
        raise ValueError(f"{name} must have one number a row; got shape {shape}")
    return array.ravel()


def _names_states(obs: PyTree) -> bool:
    return not isinstance(obs, dict) and obs.dtype.kind in "iu" and obs.size == len(obs)


def _count(name: str, setting: str, given: int | None, values: np.ndarray) -> int:
    if given is not None:
        return as_count(setting, given)
    row = int(values.argmax())
    if values[row] >= MAX_INFERRED:
        raise ValueError(
            f"{name} holds {values[row]} at row {row}; if there really are so many, give {setting}"
        )
    return max(int(values[row]), 0) + 1


def _indices(name: str, array: np.ndarray, count: int) -> np.ndarray:
    wrong = (array < 0) | (array >= count) | (array % 1 != 0)
    _refuse(name, array, wrong, f"must be whole numbers from 0 to {count - 1}")
    return array.astype(np.int32)


def _measurements(obs: PyTree, next_obs: PyTree) -> tuple[PyTree, PyTree]:
    """Both as floats, or as they are if both are bytes or flags, which take less room."""
    shapes = [jax.tree.map(np.shape, tree) for tree in (obs, next_obs)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"observations has shape {shapes[0]} and next_observations {shapes[1]}")
    types = jax.tree.map(
        lambda a, b: a.dtype if a.dtype == b.dtype and a.itemsize == 1 else float, obs, next_obs
    )
    return jax.tree.map(np.asarray, obs, types), jax.tree.map(np.asarray, next_obs, types)


def _refuse(name: str, array: np.ndarray, wrong: np.ndarray, rule: str) -> None:
    if wrong.any():
        row = np.argwhere(wrong)[0, 0]
        raise ValueError(f"{name} {rule}; row {row} is {array[row]}")
