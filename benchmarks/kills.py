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
from pdrl.sweeps import chunks, storage

SEEDS = 9
RATES = [1e-4, 3e-4, 1e-3, 3e-3]
STEPS_PER_KILL = 1000
LONGEST_DELAY = 0.2  # seconds


def train(out, kills, doomed):
    pdrl.use_cpu_cores(2)
    chunks.preferred_runs_per_device = lambda algo: 5  # Four chunks, the last of them padded.
    sizes = {"hidden": 8, "batch_size": 8, "buffer_size": 256}
    algo = pdrl.make("pd-q", "CartPole-v1", total_steps=STEPS_PER_KILL * kills, **sizes)
    every = 0.01 if doomed else None
    grid = {"primal_lr": RATES}
    pdrl.sweep(algo, SEEDS, grid, out, evals=2 * kills, episodes=2, checkpoint_every=every)
    if doomed:
        signal.pause()


def share_done(out):
    path = out / "metrics.nc"
    return storage.read_metrics(path)["evaluated"].mean().item() if path.exists() else 0.0


def was_saving(out):
    parts = [p for kind in ("checkpoints", "policies") for p in (out / kind).glob("*")]
    return any(out.glob("*.tmp")) or not all((p / storage.INDEX).exists() for p in parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    draw = random.Random(args.seed)
    # Forked from a process that has done the slow imports, but has not started JAX.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pdrl.analysis.sweep", "orbax.checkpoint"])

    def start(*arguments):
        process = context.Process(target=train, args=arguments, daemon=True)
        process.start()
        return process

    with tempfile.TemporaryDirectory() as scratch:
        whole, out = Path(scratch, "whole"), Path(scratch, "killed")
        start(whole, args.kills, False).join()
        life = 0.0
        for kill in range(args.kills):
            began, process = time.monotonic(), start(out, args.kills, True)
            if kill % 5 == 4:  # While it claims the folder, compiles or restores.
                time.sleep(draw.uniform(0.5, 1) * life)
            else:  # Somewhere in this kill's own stretch of the sweep, so that they cover it all.
                target = (kill + draw.random()) / args.kills
                while process.is_alive() and share_done(out) < target:
                    time.sleep(0.05)
                time.sleep(draw.uniform(0, LONGEST_DELAY))
                life = time.monotonic() - began
            process.kill()
            process.join()
            assert process.exitcode == -signal.SIGKILL, "the sweep failed by itself"
            saving = ", with a save unfinished" * was_saving(out)
            print(f"{kill + 1:2}: killed at {share_done(out):.0%}{saving}", flush=True)
        start(out, args.kills, False).join()

        expected, found = pdrl.load(whole), pdrl.load(out)
        assert found.metrics["finished"].all()
        xr.testing.assert_identical(found.metrics, expected.metrics)
        for rate, seed in itertools.product(RATES, range(SEEDS)):
            states = (result.state(primal_lr=rate, seed=seed) for result in (found, expected))
            chex.assert_trees_all_equal(*states)
    print(f"The metrics and final states of all {SEEDS * len(RATES)} runs are bit-identical.")


if __name__ == "__main__":
    main()
