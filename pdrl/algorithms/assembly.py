"""Building parts from flat settings, by the table of names."""

from collections.abc import Collection
from typing import TypeVar

from pdrl.agents.actions import ActionSet
from pdrl.agents.networks import Layers
from pdrl.algorithms.names import LEARNING, Part, Table
from pdrl.core.module import PyTree, unwrap
from pdrl.core.schedules import LinearDecay, PolynomialDecay, Schedule
from pdrl.core.settings import Values
from pdrl.envs.actions import Actions
from pdrl.envs.task import Task
from pdrl.experience.dataset import Dataset
from pdrl.experience.scaling import Scaling

T = TypeVar("T")


class Settings:
    """Flat settings while an algorithm is being assembled. It notes where each one goes.

    Attributes:
        given: The names that the user has just changed.
        paths: For each setting that a part has taken, its path from the loop.
        consulted: The settings that were read without going to a part, such as switches.
    """

    def __init__(self, table: Table, values: Values, given: Collection[str]) -> None:
        self._table, self._values, self.given = table, values, set(given)
        self.paths: dict[str, str] = {}
        self.consulted: set[str] = set()

    def get(self, name: str) -> PyTree:
        """A setting's value."""
        self.consulted.add(name)
        return unwrap(self._values[name])

    def build(self, cls: type[T], at: str | None = None, /, **parts: PyTree) -> T:
        """A part, with its own settings and with these other fields.

        `at` is its path, for a class that the table has in several places.
        """
        for row in self._table:
            if isinstance(row, Part) and issubclass(cls, row.cls) and at in (None, row.path):
                for name, field in row.fields.items():
                    if field not in parts:
                        self.paths.setdefault(name, f"{row.path}.{field}".lstrip("."))
                        parts |= {field: self._values[name]} if name in self._values else {}
        return cls(**parts)


def agent_parts(task: Task | Dataset, settings: Settings, **actions: PyTree) -> dict[str, PyTree]:
    """The fields that every agent has. `actions` are further fields of its `ActionSet`."""
    if isinstance(task, Dataset):
        actions |= {"space": Actions((), task.num_actions), "action_bins": None}
    else:
        actions |= {"space": task.actions}
        actions |= {"bounds": task.action_bounds()} if task.num_actions is None else {}
    return {
        "observations": task.observations,
        "actions": settings.build(ActionSet, **actions),
        "layers": settings.build(Layers),
        "scaling": settings.build(Scaling),
    }


def schedule(settings: Settings, updates: int, field: str = "schedule") -> Schedule | None:
    """The schedule for this field of a learner, laid over a run of so many updates."""
    kind, path = settings.get("schedule"), f"{LEARNING}.{field}"
    if kind == "linear":
        # Both networks of a saddle point decay alike, and the table lists the primal's.
        return settings.build(LinearDecay, path.replace("dual", "primal"), steps=updates)
    if kind == "polynomial":
        return settings.build(PolynomialDecay, path)
    return None if kind == "constant" else kind


def saddle_point_schedules(settings: Settings, updates: int) -> dict[str, PyTree]:
    """Those fields of a `SaddlePoint`."""
    return {x: schedule(settings, updates, x) for x in ("primal_schedule", "dual_schedule")}
