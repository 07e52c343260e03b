"""The compiled programs that start, train and evaluate a chunk of runs on all devices."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pdrl.algorithms.base import Algorithm, State
from pdrl.algorithms.evaluation import evaluate
from pdrl.core.module import Metrics, all_finite

AXIS = "runs"
NEVER = -1


class Runs(NamedTuple):
    """What tells the runs of a chunk apart. Every array has the runs as its first axis."""

    seeds: Any
    leaves: dict[int, Any]  # the algorithm's leaves that vary, by position


class Progress(NamedTuple):
    """Where the runs of a chunk stand. Every array has the runs as its first axis."""

    state: State
    totals: Metrics  # sums of the step's metrics since the last evaluation
    diverged_at: jax.Array  # the iteration at which a run went non-finite, or NEVER


def run_keys(seed: Any) -> jax.Array:
    """The three keys of a run: for `init`, for training and for evaluation.

    Iteration i, counted from 0, steps with `fold_in(training, i)`. An evaluation after n
    iterations uses `fold_in(evaluation, n)`.
    """
    return jax.random.split(jax.random.key(seed), 3)


class Runner:
    """Runs one algorithm for chunks of one size.

    Args:
        algo: Gives the static settings, and the leaves that all runs share.
        example: A chunk, for its shapes. Its size must divide by the number of devices.
        episodes: The episodes in an evaluation.
        devices: Where to run.
    """

    def __init__(self, algo: Algorithm, example: Runs, episodes: int, devices: Sequence[Any]):
        self.episodes = episodes
        self.mesh = Mesh(np.array(devices), (AXIS,))
        self.sharding = NamedSharding(self.mesh, PartitionSpec(AXIS))
        leaves, self.structure = jax.tree.flatten(algo)
        # Arguments and not constants, so that a changed value finds its program in the cache.
        self.shared = jax.device_put(leaves, NamedSharding(self.mesh, PartitionSpec()))
        self._compile(self.place(example))

    def place(self, tree: Any) -> Any:
        """Spread arrays over the devices, along their first axis."""
        return jax.device_put(tree, self.sharding)

    def start(self, runs: Runs) -> Progress:
        """The runs before their first step."""
        return self._start(self.shared, runs)

    def train(self, runs: Runs, progress: Progress, first: int, last: int) -> Progress:
        """Take the runs from `first` iterations to `last`. This consumes `progress`."""
        return self._train(self.shared, runs, progress, np.array([first, last], np.int32))

    def evaluate(self, runs: Runs, progress: Progress) -> tuple[Progress, Metrics]:
        """The runs' scores and their metrics' sums, and the progress with those sums cleared."""
        light = progress._replace(state=progress.state.without_experience())
        totals, diverged_at, report = self._evaluate(self.shared, runs, light)
        return Progress(progress.state, totals, diverged_at), report

    def _compile(self, runs: Runs) -> None:
        # XLA compiles outside the interpreter's lock, so each program overlaps the next's tracing.
        with ThreadPoolExecutor() as pool:
            start = self._sharded(self._start_one, 0).trace(self.shared, runs)
            progress = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding),
                start.out_info,
            )
            span = np.zeros(2, np.int32)
            train = self._sharded(self._train_one, 1, 1).lower(self.shared, runs, progress, span)
            jobs = [pool.submit(train.compile), pool.submit(start.lower().compile)]
            light = progress._replace(state=progress.state.without_experience())
            score = self._sharded(self._evaluate_one, 1).lower(self.shared, runs, light)
            jobs.append(pool.submit(score.compile))
        self._train, self._start, self._evaluate = (job.result() for job in jobs)

    def _sharded(self, one_run: Callable[..., Any], batched: int, common: int = 0) -> Any:
        """`one_run(algo, keys, *args)` for a chunk: `batched` arguments, then `common` ones."""

        def one(shared: list[Any], run: Runs, *args: Any) -> Any:
            leaves = [run.leaves.get(i, leaf) for i, leaf in enumerate(shared)]
            return one_run(jax.tree.unflatten(self.structure, leaves), run_keys(run.seeds), *args)

        axes = (None, 0, *[0] * batched, *[None] * common)
        program = jax.shard_map(
            jax.vmap(one, axes),
            mesh=self.mesh,
            in_specs=tuple(PartitionSpec() if a is None else PartitionSpec(AXIS) for a in axes),
            out_specs=PartitionSpec(AXIS),
            check_vma=False,
        )
        return jax.jit(program, donate_argnums=2 if common else ())

    @staticmethod
    def _start_one(algo: Algorithm, keys: jax.Array) -> Progress:
        state = algo.init(keys[0])
        metrics = jax.eval_shape(algo.step, keys[1], state)[1]
        totals = {name: jnp.zeros(x.shape) for name, x in metrics.items()}
        return Progress(state, totals, jnp.array(NEVER, jnp.int32))

    @staticmethod
    def _train_one(algo: Algorithm, keys: jax.Array, start: Progress, span: jax.Array) -> Progress:
        def iterate(i: jax.Array, progress: Progress) -> Progress:
            # One count for all runs keeps the write into replay a slice update, not a scatter.
            state = dataclasses.replace(progress.state, iteration=i)
            state, metrics = algo.step(jax.random.fold_in(keys[1], i), state)
            totals = {name: total + metrics[name] for name, total in progress.totals.items()}
            return Progress(state, totals, _flagged(progress, all_finite(metrics), i + 1))

        return jax.lax.fori_loop(span[0], span[1], iterate, start)

    def _evaluate_one(self, algo: Algorithm, keys: jax.Array, progress: Progress) -> Any:
        state = progress.state
        key = jax.random.fold_in(keys[2], state.iteration)
        diverged_at = _flagged(progress, all_finite(state), state.iteration)
        score = evaluate(algo, key, state, self.episodes).mean()
        report = progress.totals | {"return": jnp.where(diverged_at == NEVER, score, jnp.nan)}
        return jax.tree.map(jnp.zeros_like, progress.totals), diverged_at, report


def _flagged(progress: Progress, finite: jax.Array, iteration: jax.Array) -> jax.Array:
    return jnp.where((progress.diverged_at == NEVER) & ~finite, iteration, progress.diverged_at)
