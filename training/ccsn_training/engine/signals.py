"""Graceful shutdown on SIGINT (Ctrl-C) and SIGTERM."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

DUPLICATE_WINDOW_S = 1.0
"""`timeout` and batch systems may deliver a signal twice. A second SIGINT within this time is ignored."""


class InterruptHandler:
    """Records the first signal, so that the trainer stops after its step. A second SIGINT raises at once."""

    def __init__(self) -> None:
        self._received_at: float | None = None

    @property
    def is_interrupted(self) -> bool:
        return self._received_at is not None

    @contextmanager
    def install(self) -> Iterator[None]:
        """Replace the signal handlers inside the context. Only the main thread can do so."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        previous_handlers = {number: signal.signal(number, self._handle_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _handle_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._received_at is None:
            self._received_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > DUPLICATE_WINDOW_S:
            raise KeyboardInterrupt
