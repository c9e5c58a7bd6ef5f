"""The only importer of PyTorch. Tensors on a GPU pass through the host's memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hpcml.errors import InputError
from hpcml.plugin.models import ArrayModel
from hpcml.plugin.nested import mapped


class TorchModel(ArrayModel):
    def __init__(self, module: Any, optimizer: Any, state: Sequence[Any], local_rank: int) -> None:
        if optimizer is None:
            raise InputError("Give the module's optimizer too.")
        if any(each.is_cuda for each in module.parameters()):
            torch.cuda.set_device(local_rank % torch.cuda.device_count())
            module.cuda()
        self._module = module
        self._optimizer = optimizer
        self._holders = [module, optimizer, *state]
        self.parameters = self.current_parameters()
        self.device = optimizer.param_groups[0]["params"][0].device

    @property
    def buffers(self) -> list[Any]:
        return list(self._module.buffers())

    def current_parameters(self) -> list[Any]:
        groups = self._optimizer.param_groups
        return [each for group in groups for each in group["params"] if each.requires_grad]

    def fingerprint(self) -> str:
        return (
            f"{super().fingerprint()} {[group.get('lr') for group in self._optimizer.param_groups]}"
        )

    def skips_step(self) -> bool:
        """After an overflow, GradScaler tells a fused optimiser to. Others it does not call."""
        return bool(getattr(self._optimizer, "found_inf", False))

    def gradients(self) -> list[Any]:
        """Dense, with zeros for missing ones, and without this rank's own GradScaler's scale."""
        scale = getattr(self._optimizer, "grad_scale", None)
        for each in self.parameters:
            each.grad = each.new_zeros(each.shape) if each.grad is None else each.grad.to_dense()
            if scale is not None:
                each.grad /= scale.to(each.device)
        if scale is not None:
            self._optimizer.grad_scale = None
        return [each.grad for each in self.parameters]

    def unmerged_sum(self) -> float:
        merged = set(map(id, self.parameters))
        others = (each for each in self._module.parameters() if id(each) not in merged)
        return sum(each.detach().double().sum().item() for each in others if each.requires_grad)

    def flat(self, arrays: Sequence[Any]) -> np.ndarray:
        parts = [each.detach().to_dense().reshape(-1) for each in arrays]
        return _as_array(torch.cat(parts)) if parts else np.zeros(0, np.float32)

    @torch.no_grad()
    def assign(self, arrays: Sequence[Any], flat: np.ndarray) -> None:
        parts = torch.from_numpy(flat).to(self.device).split([each.numel() for each in arrays])
        for tensor, values in zip(arrays, parts, strict=False):
            tensor.copy_(values.view_as(tensor))

    def state(self) -> Any:
        return mapped(super().state(), torch.Tensor, lambda tensor: _as_array(tensor).copy())

    def _native(self, state: Any) -> Any:
        return mapped(state, np.ndarray, torch.tensor)

    def random_state(self) -> Any:
        on_gpu = [torch.cuda.get_rng_state()] if self.parameters[0].is_cuda else []
        return [each.numpy() for each in (torch.get_rng_state(), *on_gpu)]

    def load_random(self, state: Any) -> None:
        torch.set_rng_state(torch.tensor(state[0]))
        if self.parameters[0].is_cuda and len(state) > 1:
            torch.cuda.set_rng_state(torch.tensor(state[1]))


def _as_array(tensor: Any) -> np.ndarray:
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).detach().cpu().numpy()
