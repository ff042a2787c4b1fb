"""The dynamic oracle in tensors, so that following it never leaves the device."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.envs.oracles import FAR, Oracle


class DeviceOracle:
    """Continues from the state of `oracle`, whose own module may not import torch."""

    def __init__(self, oracle: Oracle, device: torch.device) -> None:
        self.tokens, self._errors, ends = (
            torch.from_numpy(array).to(device, torch.int64, copy=True)
            for array in (oracle.tokens, oracle.errors, oracle.ends)
        )
        self._ends, self._is_edit = ends[:, None], oracle.distance == "edit"
        self._places = torch.arange(self.tokens.shape[1], device=device)

    def advance(self, rows: Tensor, tokens: Tensor) -> None:
        old = self._errors[rows]
        matched = pad(old + (self.tokens[rows] != tokens[:, None]), (1, -1), value=FAR)
        if self._is_edit:
            new = (matched.minimum(old + 1) - self._places).cummin(dim=1).values + self._places
        else:
            new = matched.minimum((old + 1).where(self._places == self._ends[rows], FAR))
        self._errors.index_copy_(0, rows, new)

    def best(self, rows: Tensor) -> Tensor:
        """Which of `tokens[rows]` are best to generate next."""
        errors = self._errors[rows].where(self._places <= self._ends[rows], FAR)
        return errors == errors.amin(dim=1, keepdim=True)
