"""Time and peak memory of 4,096 runs against a tenth as many, and the heat map of the 4,096.

python benchmarks/scaling.py [--rates 16] [--seeds 16] [--steps 20000] [--figure PATH]

Each sweep has a process of its own, an output folder and no compilation cache. "Total" is the whole
call of `pdrl.sweep`; "training" starts at the first evaluation, and so leaves compiling out.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

import pdrl

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "rate-heat-map.png"


def measure(out, steps, arguments):
    pdrl.use_cpu_cores()
    jax.config.update("jax_enable_compilation_cache", False)
    algo = pdrl.make("pd-q", "CartPole-v1", total_steps=steps)
    first = []
    began = time.perf_counter()
    result = pdrl.sweep(
        algo, out=out, callback=lambda _: first or first.append(time.perf_counter()), **arguments
    )
    ended = time.perf_counter()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return int(result.metrics["finished"].sum()), ended - began, ended - first[0], peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--figure", type=Path, default=FIGURE)
    args = parser.parse_args()
    rates = np.geomspace(1e-5, 1, args.rates)
    large = {"seeds": args.seeds, "grid": {"primal_lr": rates, "dual_lr": rates}}
    # One seed at random points of the same grid, because better policies take longer to evaluate.
    pairs = np.random.default_rng(0).choice(rates, (round(args.rates**2 * args.seeds / 10), 2))
    small = {"points": [{"primal_lr": primal, "dual_lr": dual} for primal, dual in pairs]}

    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        print(" runs  total (s)  training (s)  peak memory (GB)")
        rows = []
        for name, arguments in (("small", small), ("large", large)):
            rows.append(pool.submit(measure, Path(scratch, name), args.steps, arguments).result())
            print("{:5} {:10.1f} {:13.1f} {:17.2f}".format(*rows[-1]), flush=True)
        print("ratio {1:10.2f} {2:13.2f} {3:17.2f}".format(*np.divide(rows[1], rows[0])))
        ax = pdrl.load(Path(scratch, "large")).plot_heat_map("primal_lr", "dual_lr")
    ax.set_title(f"pd-q on CartPole-v1 after {args.steps:,} steps")
    args.figure.parent.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(args.figure, dpi=120)
    print(f"Wrote {args.figure}")


if __name__ == "__main__":
    main()
