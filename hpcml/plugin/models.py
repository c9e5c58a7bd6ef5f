"""A user's model as flat vectors: a list of numpy arrays, or a PyTorch module."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcml.errors import InputError


class ArrayModel:
    """The arrays are read and changed in place. `state` has more of them, such as momenta."""

    device: Any = None

    def __init__(self, parameters: Any, state: Sequence[Any]) -> None:
        self.parameters, self.buffers, self._state = list(parameters), list[Any](), list(state)
        is_float = [
            isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in self.parameters
        ]
        if not (is_float and all(is_float)) or isinstance(parameters, np.ndarray):
            raise InputError("Give a PyTorch module, or a list of numpy arrays of floats.")

    def flat(self, arrays: Sequence[Any]) -> np.ndarray:
        """A copy, as float32 or wider."""
        return np.concatenate([np.zeros(0, np.float32), *(each.reshape(-1) for each in arrays)])

    def assign(self, arrays: Sequence[Any], flat: np.ndarray) -> None:
        ends = np.cumsum([each.size for each in arrays], dtype=int)
        for array, values in zip(arrays, np.split(flat, ends), strict=False):
            array[...] = values.reshape(array.shape)

    def state(self) -> Any:
        """All that training depends on, as nested lists, dictionaries, numbers and arrays."""
        return [each.copy() for each in self.parameters + self._state]

    def load(self, state: Any) -> None:
        for array, values in zip(self.parameters + self._state, state, strict=True):
            array[...] = values

    def random_state(self) -> Any:
        return None

    def load_random(self, state: Any) -> None:
        pass


def model_of(model: Any, optimizer: Any, state: Sequence[Any], local_rank: int) -> ArrayModel:
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        from hpcml.plugin.torch_model import TorchModel

        return TorchModel(model, optimizer, state, local_rank)
    return ArrayModel(model, state)
