"""One rank's part in PCA. Every rank holds the components, and none a centred copy of its rows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy import uint32

from hpcml.data.tabular.rows import Examples, Rows
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix, cells_of, value_at
from hpcml.kernels.vector import LANES, aligned_zeros, load, prefetch, round_up, store
from hpcml.parallel.resources import blas_threads
from hpcml.pca.krylov import Krylov
from hpcml.pca.settings import PcaSettings
from hpcml.runs.on_tables import TableJob
from hpcml.runs.snapshots import Stream, replicated

_COVARIANCE_UP_TO = {True: 2500, False: 1000}  # features, if the rows are dense and if not


class PcaLearner:
    """Making one is collective."""

    step_name = "pass"
    item_name = "rows"

    def __init__(self, job: TableJob, settings: PcaSettings) -> None:
        self._world, self._wanted = job.world, settings.components
        loaded, model_bytes = job.load(), partial(_bytes_held, job, settings)
        job.require_for_examples(model_bytes)
        batches = job.convert(loaded, job.examples)
        self._rows = rows = Rows(batches, job.encoding.width, job.world, job.threads)
        with job.world.together():
            self._check_size()
        job.require_for_examples(model_bytes, rows.width)
        self.items_per_step, self._moments = rows.count, rows.moments()
        with job.world.together():
            if not np.isfinite(self._moments.variances).all():
                raise InputError("The values are too large to be squared and summed. Scale them.")
        method = job.training.chosen["method"] = _method_for(
            job, settings, rows.width, rows.is_dense
        )
        self._krylov: Krylov | None = None
        self._found: tuple[np.ndarray, np.ndarray] | None = None
        if method == "krylov":
            self._krylov = Krylov(rows.width, self._wanted, settings.tolerance, settings.seed)
            if resumed := job.training.resumed:
                self._krylov.restore(*map(resumed.read, self._krylov.state()))

    def _check_size(self) -> None:
        rows, features = self._rows.count, self._rows.width
        if rows < 2 or self._wanted > min(rows, features):
            raise InputError(
                f"{rows:,} sample(s) with {features:,} feature(s) in use cannot give "
                f"{self._wanted:,} components. Ask for fewer."
            )

    def step(self, step: int) -> bool:
        with blas_threads(self._rows.threads):
            if self._krylov is None:
                covariance = self._rows.scatter(self._moments) / (self._rows.count - 1)
                [(values, vectors)] = self._world.compute([partial(np.linalg.eigh, covariance)])
                self._found = values[::-1][: self._wanted], vectors.T[::-1][: self._wanted]
            # Ranks on unlike CPUs may round otherwise, so the root decides.
            elif self._world.allgather(self._krylov.step(self._times_covariance))[0]:
                self._found = self._krylov.best(self._wanted)
        return self._found is not None

    def _times_covariance(self, block: np.ndarray) -> np.ndarray:
        """One pass, and one Allreduce of the block."""
        lanes, means = round_up(len(block)), self._moments.means
        right = aligned_zeros((len(means), lanes), np.float64)
        right[:, : len(block)] = block.T
        add = partial(_add_product, self._world.agreed(right), means @ right)
        with blas_threads(1):
            sums = self._rows.sums((len(means) + 1, lanes), add)
        return (sums[:-1] - np.outer(means, sums[-1])).T[: len(block)] / (self._rows.count - 1)

    def evaluate(self) -> dict[str, float]:
        return {"explained": float(self._components()[0].sum() / self._total_variance())}

    def state(self) -> Mapping[str, Stream]:
        variances, components = self._components()
        model = {
            "features": self._rows.features,
            "components": components.T,
            "variances": variances,
        }
        model |= {
            "means": self._moments.means,
            "total_variance": np.array([self._total_variance()]),
        }
        unfinished = self._krylov.state() if self._krylov and self._found is None else {}
        return replicated(model | unfinished, self._world)

    def _total_variance(self) -> float:
        return (
            float(self._moments.variances.sum() * self._rows.count / (self._rows.count - 1)) or 1.0
        )

    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        """Each with its greatest loading positive, as in scikit-learn."""
        found = self._found or (self._krylov and self._krylov.best(self._wanted))
        assert found
        variances, vectors = found
        signs = np.sign(np.take_along_axis(vectors, abs(vectors).argmax(axis=1)[:, None], axis=1))
        return np.maximum(variances, 0), vectors * signs


def _method_for(job: TableJob, settings: PcaSettings, features: int, is_dense: bool) -> str:
    is_small = features <= max(_COVARIANCE_UP_TO[is_dense], 5 * settings.components)
    auto = "covariance" if is_small else "krylov"
    return job.training.chosen.get("method", auto if settings.method == "auto" else settings.method)


def _bytes_held(job: TableJob, settings: PcaSettings, features: int, is_dense: bool) -> float:
    """Beside the rows. A decomposition takes five matrices, and each thread sums its own."""
    if _method_for(job, settings, features, is_dense) == "covariance":
        return 8 * max(6, 1 + 2 * job.threads) * features**2
    basis = min(Krylov.vectors_held(settings.components), features)
    block = max(round_up(settings.components), 2 * LANES)
    return 8 * ((1.5 * basis + (5 + job.threads) * block) * features + 6 * basis**2)


def _add_product(right: np.ndarray, centre: np.ndarray, batch: Examples, sums: np.ndarray) -> None:
    """With Y = (X - means) right, add X'Y, and below it the sum of Y's rows."""
    if batch.matrix.is_dense:
        rows = batch.matrix.array().astype(np.float64, copy=False)
        scores = rows @ right - centre
        sums[:-1] += (scores.T @ rows).T
        sums[-1] += scores.sum(axis=0)
    else:
        _add_sparse_product(right, centre, batch.matrix, sums)


@kernel
def _add_sparse_product(
    right: np.ndarray, centre: np.ndarray, matrix: Matrix, sums: np.ndarray
) -> None:
    """A row's scores stay in registers between its two readings."""
    lanes, last = len(centre), right.size
    for row in range(len(matrix.starts) - 1):
        for first in range(0, lanes, LANES):
            scores = load(centre, first, LANES) * -1.0
            for cell in cells_of(matrix, row):
                place = uint32(matrix.columns[cell]) * lanes + first
                prefetch(sums, place)
                scores += load(right, place, LANES) * value_at(matrix, cell)
            for cell in cells_of(matrix, row):
                place = uint32(matrix.columns[cell]) * lanes + first
                store(sums, place, load(sums, place, LANES) + scores * value_at(matrix, cell))
            store(sums, last + first, load(sums, last + first, LANES) + scores)
