"""Kill a sweep with SIGKILL at random moments, and compare its end with an uninterrupted one's.

python benchmarks/kills.py [--kills 20] [--seed 0]

Checkpoints are set so close together that many kills land in the middle of a save.
"""

import argparse
import itertools
import multiprocessing
import random
import signal
import tempfile
import time
from pathlib import Path

import chex
import xarray as xr

import pdrl
from pdrl.experiments import storage

SEEDS = 9
RATES = [1e-4, 3e-4, 1e-3, 3e-3]
STEPS_PER_KILL = 4000
LONGEST_LIFE = 0.5  # seconds from a process's first evaluation


def train(out, kills, every, evaluating=None):
    pdrl.use_cpu_cores(2)
    steps = STEPS_PER_KILL * kills
    algo = pdrl.make(
        "pd-q", "CartPole-v1", total_steps=steps, hidden=8, batch_size=8, buffer_size=256
    )
    callback = evaluating and (lambda event: evaluating.set())
    options = {"evals": 8 * kills, "episodes": 2, "checkpoint_every": every, "callback": callback}
    pdrl.sweep(algo, SEEDS, {"primal_lr": RATES}, out, **options)


def standing(out):
    """How far the sweep in `out` has got, and whether it was saving."""
    if not (out / "metrics.nc").exists():
        return "before its first save"
    parts = [p for kind in ("checkpoints", "policies") for p in (out / kind).glob("*")]
    saving = list(out.glob("*.tmp")) or not all((p / storage.INDEX).exists() for p in parts)
    done = pdrl.load(out).metrics["evaluated"].mean().item()
    return f"with {done:.0%} done" + (", during a save" if saving else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    draw = random.Random(args.seed)
    # Forked from a process that has done the slow imports, but has not started JAX.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pdrl.experiments.sweep", "orbax.checkpoint"])

    def start(*arguments):
        process = context.Process(target=train, args=arguments, daemon=True)
        process.start()
        return process

    with tempfile.TemporaryDirectory() as scratch:
        whole, out = Path(scratch, "whole"), Path(scratch, "killed")
        start(whole, args.kills, None).join()
        start_up = 0.0
        for kill in range(args.kills):
            evaluating, began = context.Event(), time.monotonic()
            process = start(out, args.kills, 0.01, evaluating)
            if kill % 5 == 4:  # While it claims the folder, compiles or restores.
                time.sleep(draw.uniform(0.5, 1) * start_up)
            else:
                while process.is_alive() and not evaluating.wait(1):
                    pass
                start_up = time.monotonic() - began
                time.sleep(draw.uniform(0, LONGEST_LIFE))
            process.kill()
            process.join()
            assert process.exitcode == -signal.SIGKILL, "the sweep ended before it was stopped"
            print(f"{kill + 1:2}: killed {standing(out)}", flush=True)
        start(out, args.kills, None).join()

        expected, found = pdrl.load(whole), pdrl.load(out)
        assert found.metrics["finished"].all()
        xr.testing.assert_identical(found.metrics, expected.metrics)
        for rate, seed in itertools.product(RATES, range(SEEDS)):
            states = (result.state(primal_lr=rate, seed=seed) for result in (found, expected))
            chex.assert_trees_all_equal(*states)
    print(f"The metrics and final states of all {SEEDS * len(RATES)} runs are bit-identical.")


if __name__ == "__main__":
    main()
