"""Refuse a job that cannot fit in memory before anything is allocated."""

import jax
import psutil


def device_memory() -> int:
    """Bytes that the default device can hold. The CPU reports none and uses the host's."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or psutil.virtual_memory().total


def require_memory(n_bytes: float, job: str, cure: str) -> None:
    if n_bytes > (limit := device_memory()):
        raise ValueError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, but the device has "
            f"{limit / 1e9:,.1f} GB. {cure}"
        )
