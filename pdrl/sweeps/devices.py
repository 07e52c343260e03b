"""The devices and hosts that runs are spread over."""

import contextlib
import os
import socket
import zlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from pdrl.core.module import PyTree
from pdrl.sweeps import limits


def use_cpu_cores(cores: int | None = None) -> None:
    """Make each CPU core a JAX device, so that sweeps use them all. Call it before JAX starts.

    It changes nothing for a GPU or TPU, and a device count that you have set already is kept.
    """
    configured = jax.config.values["jax_num_cpu_devices"] > 0
    chosen = configured or "device_count" in os.environ.get("XLA_FLAGS", "")
    if cores is None and chosen:
        return
    try:
        jax.config.update("jax_num_cpu_devices", cores or limits.usable_cores())
    except RuntimeError:
        raise RuntimeError(
            "call pdrl.use_cpu_cores() first: before pdrl.make, before importing gymnax, and "
            "before making any JAX array"
        ) from None


def gather(local: PyTree) -> PyTree:
    """The arrays of all hosts, end to end, on every host. It waits for them all."""
    local = jax.tree.map(np.array, local)
    if jax.process_count() == 1:
        return local
    return multihost_utils.process_allgather(local, tiled=True)


def joined(local: PyTree, devices: int) -> PyTree:
    """The arrays of all hosts, end to end, each left on the first `devices` devices of its host."""
    if jax.process_count() == 1:
        return jax.device_get(local)
    used = [d for host in range(jax.process_count()) for d in jax.local_devices(host)[:devices]]
    mesh = jax.sharding.Mesh(np.array(used), ("rows",))
    return multihost_utils.host_local_array_to_global_array(local, mesh, jax.P("rows"))


def largest(*values: float) -> np.ndarray:
    """The largest of each value over the hosts, so that they all decide alike."""
    return gather(np.array([values], np.float32)).max(0)


def processes_here() -> int:
    """How many of the job's processes run on this machine, and so share its memory."""
    name = zlib.crc32(socket.gethostname().encode())
    return int((gather(np.array([name], np.uint32)) == name).sum())


def is_leader() -> bool:
    """Whether this is the host that prints, calls back and keeps the folder."""
    return jax.process_index() == 0


@contextlib.contextmanager
def synchronised(*errors: type[Exception]) -> Iterator[None]:
    """Wait for every host to end the block. If one raises any of `errors`, they all do.

    If hosts raise different ones, they all raise the last of those, so that they go on alike.
    """
    failure, own = None, -1
    try:
        yield
    except errors as error:
        failure, own = error, [isinstance(error, kind) for kind in errors].index(True)
    worst = int(largest(own)[0])
    if failure and own == worst:
        raise failure
    if worst >= 0:
        raise errors[worst]("another host failed, and its output says why")
