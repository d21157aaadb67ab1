"""How a command ends when something goes wrong: with one line, whatever its libraries' threads still have to say."""

import errno
import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from typing import NoReturn

from rnncore_jax.errors import InputError
from rnncore_jax.text.display import one_line

INTERRUPTED = 128 + signal.SIGINT
_SHOW_CURSOR = "\x1b[?25h"


def cause_of(error: Exception) -> str | None:
    """One line for an error that the user can mend. None for a fault of ours, whose traceback is wanted."""
    is_exhaustion = isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    if isinstance(error, MemoryError) or is_exhaustion:
        return one_line(f"out of memory; use a smaller model, batch or input ({error!s:.200})").removesuffix(" ()")
    if isinstance(error, OSError) and error.filename:
        return one_line(f"{error.filename}: {error.strerror}")
    return one_line(str(error)) if isinstance(error, InputError | OSError) else None


def flush_or_drop_output() -> None:
    """Output that cannot be written would fail again as the interpreter exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def end_quietly(program: str) -> None:
    """For a program that owns its process."""
    # When a write fails, Orbax raises the error, and each of its other writes then reports it again.
    for name in ("asyncio", "absl"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_the_loop_is_closed
    threading.excepthook = _unless_the_disk_is_full  # TensorBoard's writer raises that again in the main thread.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # That only costs time.

    def leave(*_: object) -> NoReturn:
        """Unwinding would wait for the compiler and for Orbax. Every file that counts is whole or absent."""
        with suppress(OSError, RuntimeError):
            sys.stdout.flush()
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}{program}: interrupted\n".encode())
        os._exit(INTERRUPTED)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, leave)  # Training holds the first Ctrl-C back until it has saved.


def _unless_the_loop_is_closed(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _unless_the_disk_is_full(uncaught: threading.ExceptHookArgs) -> None:
    if getattr(uncaught.exc_value, "errno", None) not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        threading.__excepthook__(uncaught)
