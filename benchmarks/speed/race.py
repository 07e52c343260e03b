"""Timing contenders side by side. Each has a process of its own, and they take turns."""

import contextlib
import dataclasses
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

# Loading these is no part of any timing, and none of them takes a device.
PRELOADED = [
    "flax.linen",
    "gymnasium",
    "seaborn",
    "pdrl.analysis.sweep",
    "pdrl.analysis.report",
]
_run = None


@dataclasses.dataclass
class Timing:
    """What one contender did. `micros` has each round's microseconds per run per iteration."""

    micros: list[float] = dataclasses.field(default_factory=list)
    startup: float = 0.0
    gigabytes: float = 0.0
    failure: str = ""

    @property
    def median(self):
        return statistics.median(self.micros) if self.micros else float("nan")

    def __str__(self):
        if self.failure:
            return self.failure
        spread = (max(self.micros) - min(self.micros)) / 2 / self.median
        return f"{self.median:,.{2 if self.median < 100 else 0}f} ±{spread:.0%}"


def process():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return ProcessPoolExecutor(1, context)


def race(entries, rounds):
    """`entries` maps a label to a contender's name and its work."""
    timings = {label: Timing() for label in entries}
    with contextlib.ExitStack() as stack:
        workers = {label: stack.enter_context(process()) for label in entries}
        caches = {label: stack.enter_context(tempfile.TemporaryDirectory()) for label in entries}
        for job in [worker.submit(_load) for worker in workers.values()]:
            job.result()
        for _ in range(rounds):
            for label, (name, work) in entries.items():
                timing = timings[label]
                if timing.failure:
                    continue
                try:
                    job = workers[label].submit(_round, name, work, caches[label])
                    seconds, startup, timing.gigabytes = job.result()
                except Exception as error:  # A peer that fails is a result too.
                    timing.failure = f"failed: {type(error).__name__}: {str(error)[:80]}"
                    continue
                timing.startup = timing.startup or startup
                timing.micros.append(seconds / work.runs / work.iterations * 1e6)
    return timings


def _load():
    import contenders  # noqa: F401


def _round(name, work, cache):
    global _run
    import contenders
    import jax

    began = time.perf_counter()
    if _run is None:
        # An empty cache: the first round compiles, and later ones need not.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _run = getattr(contenders, name)(work)
    seconds = _run()
    startup = time.perf_counter() - began - seconds
    on_devices = [device.memory_stats() for device in jax.local_devices()]
    peak = sum(stats["peak_bytes_in_use"] for stats in on_devices if stats)
    return (
        seconds,
        startup,
        (peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024) / 1e9,
    )
