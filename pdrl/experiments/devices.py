"""The devices that runs are spread over."""

import os

import jax


def use_cpu_cores(cores: int | None = None) -> None:
    """Make each CPU core a JAX device, so that sweeps use them all. Call it before JAX starts.

    It changes nothing for a GPU or TPU, and a device count that you have set already is kept.
    """
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "") or jax.config.jax_num_cpu_devices > 0
    if cores is None and chosen:
        return
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        jax.config.update("jax_num_cpu_devices", cores or allowed or 1)
    except RuntimeError:
        raise RuntimeError(
            "call pdrl.use_cpu_cores() first: before pdrl.make, before importing gymnax, and "
            "before making any JAX array"
        ) from None
