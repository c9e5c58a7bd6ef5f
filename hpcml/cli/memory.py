"""--memory, for the commands that use a trained model."""

from functools import wraps
from typing import Any

from hpcml.cli.common import checked, options_of
from hpcml.data.settings import MemorySettings


def memory_option(command: Any) -> Any:
    """The command gets `memory`: a number of bytes, or None."""

    @options_of(MemorySettings)
    @wraps(command)
    def with_memory(**options: Any) -> Any:
        return command(**options | {"memory": checked(MemorySettings, options).memory})

    return with_memory
