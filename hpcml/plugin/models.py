"""A user's model as flat vectors: a list of numpy arrays, or a PyTorch module."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

from hpcml.errors import InputError


class ArrayModel:
    """The arrays are read and changed in place."""

    device: Any = None

    def __init__(self, parameters: Any, state: Sequence[Any]) -> None:
        self.parameters = list(parameters) if isinstance(parameters, Iterable) else []
        is_float = [
            isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in self.parameters
        ]
        if not (is_float and all(is_float)) or isinstance(parameters, np.ndarray):
            raise InputError("Give a PyTorch module, or a list of numpy arrays of floats.")
        self._holders = [*self.parameters, *state]

    @property
    def buffers(self) -> list[Any]:
        return []

    def current_parameters(self) -> list[Any]:
        """Those that updates now change. `parameters` are those that the ranks merge."""
        return self.parameters

    def fingerprint(self) -> str:
        """Of what must be the same for ranks to take the same update."""
        return xxhash.xxh3_64_hexdigest(self.flat(self.parameters).data)

    def skips_step(self) -> bool:
        """Whether the optimiser's step in hand leaves the parameters as they are."""
        return False

    def gradients(self) -> list[Any]:
        """The parameters' gradients for the optimiser's step in hand."""
        raise NotImplementedError

    def unmerged_sum(self) -> float:
        """Of the trainable values that are not among the parameters."""
        return 0.0

    def flat(self, arrays: Sequence[Any]) -> np.ndarray:
        """A copy, as float32 or wider."""
        return np.concatenate([np.zeros(0, np.float32), *(each.reshape(-1) for each in arrays)])

    def assign(self, arrays: Sequence[Any], flat: np.ndarray) -> None:
        ends = np.cumsum([each.size for each in arrays], dtype=int)
        for array, values in zip(arrays, np.split(flat, ends), strict=False):
            array[...] = values.reshape(array.shape)

    def state(self) -> Any:
        """All that training depends on, as nested lists, dictionaries, numbers and arrays."""
        return [
            each.copy() if isinstance(each, np.ndarray) else each.state_dict()
            for each in self._holders
        ]

    def load(self, state: Any) -> None:
        for holder, own in zip(self._holders, state, strict=True):
            if isinstance(holder, np.ndarray):
                holder[...] = own
            else:
                holder.load_state_dict(self._native(own))

    def _native(self, state: Any) -> Any:
        return state

    def random_state(self) -> Any:
        return None

    def load_random(self, state: Any) -> None:
        pass


def model_of(model: Any, optimizer: Any, state: Sequence[Any], local_rank: int) -> ArrayModel:
    if not all(isinstance(each, np.ndarray) or hasattr(each, "load_state_dict") for each in state):
        raise InputError("`state` must be a list of numpy arrays, and objects with a state_dict.")
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        from hpcml.plugin.torch_model import TorchModel

        return TorchModel(model, optimizer, state, local_rank)
    return ArrayModel(model, state)
