"""What hpcml tells its user, as an error or a note."""

import logging
import os

STOPPED_EARLY = 75  # the exit status of a job that the same command will go on with

log = logging.getLogger("hpcml")


class InputError(ValueError):
    """The user's data or settings cannot be used. The message names the cause and the mend."""

    shared = False  # whether every rank of the job is known to be raising it


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.errno:
        return f"{os.fsdecode(error.filename)}: {os.strerror(error.errno)}"
    return str(error)


def printable(text: str) -> str:
    """So that a user's text cannot command the terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()
