"""Wrote these folders, and beside each what pdrl 0.1.0 (commit 9213c7d) read from it.

They stand for folders that users have, so never write them again with later code. To add one, put
it in tests/released_sweeps.py, and with that commit's pdrl and tests/ on the path run

    python write.py NAME
"""

import json
import signal
import sys
from pathlib import Path

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 1)

import released_sweeps  # noqa: E402
from pdrl.experiments import chunks, folder  # noqa: E402

HERE = Path(__file__).parent


def observations(algo):
    """Some like those of training, and some far past the 10 deviations at which scaling clips."""
    rng = np.random.default_rng(0)
    shape = algo.task.observations.leaves[0].shape
    if algo.task.interactive:
        usual = np.array([algo.task.reset(jax.random.key(i))[0] for i in range(3)], float)
    else:
        usual = np.array([[0.5, 120], [1.5, 180], [2.75, 250]])
    near = usual[:2] + rng.normal(size=(2, *shape)) * 0.1
    far = [rng.normal(size=shape) * size for size in (3, 100, 1e5)]
    one_far = usual[0].copy()
    one_far.flat[0] = -99999
    return np.round([*usual, *near, *far, one_far], 4)


def stop_in_the_second_chunk(event):
    if event.run == 2:
        signal.raise_signal(signal.SIGINT)


def write(name):
    try:
        stop = stop_in_the_second_chunk if name == "unfinished" else None
        released_sweeps.sweep(name, HERE / name, callback=stop)
    except KeyboardInterrupt:
        assert name == "unfinished"
    for note in (HERE / name).rglob("commit_success.txt"):  # Orbax names the absolute path in it.
        note.write_text(note.read_text().replace(f"{HERE.resolve()}/", ""))
    result = released_sweeps.load(name, HERE / name)
    finished, runs = result.metrics["finished"], []
    for cell in np.argwhere(finished.values):
        where = {dim: finished[dim][i].item() for dim, i in zip(finished.dims, cell, strict=True)}
        points = observations(result.algorithm(**where))
        found = released_sweeps.answers(result, where, points.astype(np.float32))
        runs.append({"where": where} | {n: x.tolist() for n, x in found.items()})
    expected = {"metrics": result.metrics.to_dict(), "observations": points.tolist(), "runs": runs}
    (HERE / f"{name}.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    assert folder.FORMAT == 1
    signal.signal(signal.SIGINT, signal.default_int_handler)
    chunks.preferred_runs_per_device = lambda algo: 2
    for name in sys.argv[1:]:
        write(name)
