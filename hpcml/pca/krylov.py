"""The top eigenvectors of a matrix that can only be multiplied by: randomised block Lanczos.

Every new block is made orthogonal to all before it, and a full basis is cut back to its best part.
"""

from collections.abc import Callable

import numpy as np

from hpcml.kernels.vector import LANES, round_up

_BLOCK = 2 * LANES


class Krylov:
    """Vectors are rows. With C the matrix, `projected` is basis C basis'."""

    def __init__(self, size: int, wanted: int, tolerance: float, seed: int) -> None:
        self._wanted, self._tolerance, self._seed = wanted, tolerance, seed
        self._room = np.empty((min(self.vectors_held(wanted), size), size))
        self._start(min(_BLOCK, round_up(wanted), size))

    @staticmethod
    def vectors_held(wanted: int) -> int:
        return 4 * round_up(wanted) + 16 * _BLOCK

    def _start(self, block: int) -> None:
        self.projected = np.zeros((0, 0))
        self._pending = self._orthonormal(np.zeros((block, self._room.shape[1])), 1)

    @property
    def _basis(self) -> np.ndarray:
        return self._room[: len(self.projected)]

    def step(self, multiply: Callable[[np.ndarray], np.ndarray]) -> bool:
        """True once the wanted vectors are found."""
        block, old = self._pending, len(self.projected)
        if old + len(block) > len(self._room):
            old = (self._wanted + len(self._room)) // 3
            values, self._room[:old] = self.best(old)
            self.projected = np.diag(values)
        self._room[old : old + len(block)] = block
        self.projected = np.pad(self.projected, (0, len(block)))
        rest = multiply(block)
        # Only the last two blocks have more than rounding errors to give, except after a cut.
        near = self._basis[-2 * len(block) :]
        coefficients = np.zeros((len(block), len(self.projected)))
        coefficients[:, -len(near) :] = rest @ near.T
        rest -= coefficients[:, -len(near) :] @ near
        far = rest @ self._basis.T
        rest -= far @ self._basis
        self.projected[old:] = coefficients + far

        values, rotation = self._eigen(self._wanted)
        last = rotation[:, old:]
        residuals = np.sqrt(abs(np.vecdot(last @ (rest @ rest.T), last)))
        left = self._room.shape[1] - len(self.projected)
        is_found = (residuals <= self._tolerance * values + 1e-13 * values[0]).all()
        if not left:
            return True
        if is_found and len(values) == self._wanted:
            if len(block) >= self._wanted or not _has_cluster(values, len(block)):
                return True
            self._start(min(round_up(self._wanted), self._room.shape[1]))
        else:
            self._pending = self._orthonormal(rest, values[0] or 1)[:left]
        return False

    def best(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The greatest eigenvalues so far, and their vectors."""
        values, rotation = self._eigen(n)
        return values, rotation @ self._basis

    def state(self) -> dict[str, np.ndarray]:
        return {"basis": self._basis, "projected": self.projected, "pending": self._pending}

    def restore(self, basis: np.ndarray, projected: np.ndarray, pending: np.ndarray) -> None:
        self._room[: len(basis)], self.projected, self._pending = basis, projected, pending

    def _eigen(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.projected)  # which reads the lower triangle
        return values[::-1][:n], vectors.T[::-1][:n]

    def _orthonormal(self, block: np.ndarray, scale: float) -> np.ndarray:
        """Of a block that is orthogonal to the basis. Directions that it lacks are drawn."""
        squares, rotation = np.linalg.eigh(block @ block.T)
        if squares[0] > 1e-6 * max(squares[-1], 1e-12 * scale**2):
            return (rotation / np.sqrt(squares)).T[::-1] @ block
        chance = np.random.default_rng([self._seed, len(self.projected)])
        block = block + 1e-14 * scale * chance.standard_normal(block.shape) / block.shape[1] ** 0.5
        for _ in range(2):
            block = np.linalg.qr((block - block @ self._basis.T @ self._basis).T)[0].T
        return block


def _has_cluster(values: np.ndarray, size: int) -> bool:
    """A block finds no more copies of one eigenvalue than it has vectors. There may be more."""
    tops, bottoms = values[: 1 - size], values[size - 1 :]
    return bool(((bottoms >= (1 - 1e-3) * tops) & (bottoms > 1e-12 * values[0])).any())
