"""When training pauses, saves and stops. No result depends on any of it."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from pdrl.experiments.devices import largest

PAUSE_EVERY = 1.0  # seconds; this is how long a signal may wait
DEFAULT_INTERVAL = 60.0
SAVING_SHARE = 0.05
SIGNALS = (signal.SIGINT, signal.SIGTERM)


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

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Time a save, and count the next interval from its end."""
        began = time.monotonic()
        yield
        self._saved = time.monotonic()
        if self._adapts:
            self._interval = max(DEFAULT_INTERVAL, (self._saved - began) / SAVING_SHARE)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Hold Ctrl-C and SIGTERM until the block ends. A second Ctrl-C is not held."""

        def hold(number: int, frame: Any) -> None:
            if number == self._received == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number

        in_main = threading.current_thread() is threading.main_thread()
        handled = [
            n for n in SIGNALS if in_main and signal.getsignal(n) not in (None, signal.SIG_IGN)
        ]
        previous = {number: signal.signal(number, hold) for number in handled}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if received := self.signal or self._received:
            signal.raise_signal(received)
            # The user's own handler has returned, and an unfinished result must not pass as whole.
            raise SystemExit(128 + received)
