"""When training pauses, saves and stops. No result depends on any of it."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from pdrl.sweeps.devices import largest

PAUSE_EVERY = 1.0  # seconds; this is how long a signal may wait
DEFAULT_INTERVAL = 60.0
SAVING_SHARE = 0.05


def reclaim_sigterm() -> None:
    """Give SIGTERM the effect that Python believes it has.

    `jax.distributed.initialize` installs a handler that Python cannot see, which only notes the
    signal, and so the job would run on.
    """
    if _can_handle(signal.SIGTERM):
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


class Pacer:
    """Cuts training into slices by the clock, the same on every host.

    Args:
        interval: The seconds between checkpoints. None is a minute, or more if saving is slow.

    Attributes:
        stride: The iterations to train before the next pause.
        signal: The signal that has asked the sweep to stop, or 0.
    """

    def __init__(self, interval: float | None) -> None:
        self._adapts = interval is None
        self._interval = DEFAULT_INTERVAL if interval is None else interval
        self._saved = time.monotonic()
        self._received = self.signal = 0
        self.stride = 1

    def pause(self, iterations: int, seconds: float) -> bool:
        """Learn from a slice that took this long, and say whether to save now."""
        due = time.monotonic() - self._saved >= self._interval
        seconds, due, received = largest(seconds, due, self._received).tolist()
        self.signal = int(received)
        affordable = iterations * min(PAUSE_EVERY, self._interval) / max(seconds, 1e-6)
        self.stride = max(1, int(min(affordable, 8 * self.stride)))
        return bool(due or self.signal)

    def must_stop(self) -> bool:
        """Whether a signal has come to any host."""
        self.signal = int(largest(self._received)[0])
        return bool(self.signal)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Time a save, and count the next interval from its end."""
        began = time.monotonic()
        yield
        self._saved = time.monotonic()
        if self._adapts:
            self._interval = max(DEFAULT_INTERVAL, (self._saved - began) / SAVING_SHARE)

    @contextlib.contextmanager
    def deferring(self, number: int) -> Iterator[None]:
        """Hold a signal until the block ends. A second Ctrl-C is not held."""

        def hold(number: int, frame: object) -> None:
            if number == self._received == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number

        previous = signal.signal(number, hold) if _can_handle(number) else None
        try:
            yield
        finally:
            if previous is not None:
                signal.signal(number, previous)
        if number == (self.signal or self._received):
            signal.raise_signal(number)
            # The user's own handler has returned, and an unfinished result must not pass as whole.
            raise SystemExit(128 + number)


def _can_handle(number: int) -> bool:
    in_main = threading.current_thread() is threading.main_thread()
    return in_main and signal.getsignal(number) not in (None, signal.SIG_IGN)
