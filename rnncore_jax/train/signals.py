"""Answering Ctrl-C and SIGTERM between steps, when the state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list, to be answered between steps. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {int(number): signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, previous[number])

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for old, handler in previous.items():
            signal.signal(old, handler)


def as_exception(received: list[int]) -> BaseException:
    """What ends the process as the signal would have. The list is empty where another host got the signal."""
    return KeyboardInterrupt() if signal.SIGINT in received else SystemExit(128 + signal.SIGTERM)
