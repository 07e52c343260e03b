"""One process of a sweep of 7 runs: `sweep_worker.py FOLDER [PORT HOST]`.

It finishes the sweep in FOLDER/whole. Then it starts it again in FOLDER/stopped, where the first
host alone is sent SIGTERM after 40 of the 60 steps.
"""

import functools
import signal
import sys
from pathlib import Path

import jax

import pdrl


def run(out, callback=None):
    from sweep_toys import small

    return pdrl.sweep(small(), 7, out=out, evals=3, episodes=2, callback=callback)


def join(port, host, hosts=2):
    from jaxlib import _jax

    # Left alone, the CPU collectives would listen on the machine's own address.
    gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = gloo
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=hosts,
        process_id=int(host),
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[2:]:
        join(*sys.argv[2:])
    result = run(folder / "whole")
    print(jax.device_count(), result.metrics["q_value"].sum().item(), flush=True)
    run(folder / "stopped", lambda event: event.step == 40 and signal.raise_signal(signal.SIGTERM))
