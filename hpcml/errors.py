"""What hpcml tells its user, as an error or a note."""

import logging
import os

STOPPED_EARLY = 75  # the exit status of a job that the same command will go on with

log = logging.getLogger("hpcml")


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the cause and the fix."""

    shared = False  # whether every rank of the job is known to be raising it
    cause: OSError | None = None  # the failure of a file that it reports, if that is what it is


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.errno:
        return f"{os.fsdecode(error.filename)}: {os.strerror(error.errno)}"
    return str(error)


def shared_error(error: InputError | OSError) -> InputError:
    """The error as all ranks raise it. It can be pickled, whatever the original's class."""
    result = InputError(describe(error))
    result.shared = True
    if isinstance(error, InputError):
        result.cause = error.cause
    elif error.errno:
        result.cause = OSError(error.errno, os.strerror(error.errno), error.filename)
    return result


def printable(text: str) -> str:
    """So that a user's text cannot command the terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()
