"""Keeping a second sweep out of a folder that one is writing to."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

LOCK = ".lock"
MARKER = ".running"
# How file systems say that they have no locks: Lustre, NFS with no lock daemon, and FUSE.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a folder with the system's lock, or with a marker file where there is none."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / LOCK, timeout=0, fallback_to_soft=False))
        except filelock.Timeout:
            raise ValueError(f"{path} holds a sweep that is still running") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            stack.enter_context(_marked(path))
        yield


@contextlib.contextmanager
def _marked(path: Path) -> Iterator[None]:
    # filelock takes over the marker of a process that has died on this host.
    marker = filelock.SoftFileLock(path / MARKER)
    try:
        marker.acquire(timeout=0.2)
    except filelock.Timeout:
        raise ValueError(
            f"{path} is marked as in use, and its file system has no locks to show whether that "
            f"sweep is alive; if it has ended or was killed, delete {path / MARKER} and run again"
        ) from None
    try:
        yield
    finally:
        marker.release()
