import signal

import numpy as np
import pytest

import hpcml
from hpcml.parallel import launch
from hpcml.runs.manifest import read_manifest

pytestmark = pytest.mark.mpi
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1601, 300))
Y = X @ RANDOM.normal(size=300) + 3


def trained(own_batches, epochs, seed=0, each_epoch=lambda epoch: None, rate=0.02, **options):
    """Least squares by SGD with momentum."""
    parameters = [np.random.default_rng(seed).normal(size=300), np.zeros(1)]
    momenta = [np.zeros(300), np.zeros(1)]
    job = hpcml.Distributed(parameters, state=momenta, **options)
    for epoch in job.epochs(epochs):
        for rows in job.batches(own_batches):
            errors = (X[rows] @ parameters[0] + parameters[1] - Y[rows]) / len(rows)
            gradients = [errors @ X[rows], errors.sum(keepdims=True)]
            with job.update(gradients):
                for parameter, momentum, gradient in zip(
                    parameters, momenta, gradients, strict=True
                ):
                    momentum += gradient - 0.5 * momentum
                    parameter -= rate * momentum
        each_epoch(epoch)
    return np.concatenate(parameters)


def batches_of(rank, ranks):
    """Ten for each rank but the last, which has eleven. Of five ranks, the second has none."""
    rows = np.arange(rank, len(X), ranks)
    return [] if (rank, ranks) == (1, 5) else np.array_split(rows, 10 + (rank == ranks - 1))


def test_allreduce_is_one_rank_on_the_joined_batches(world):
    everyone = [batches_of(rank, world.size) for rank in range(world.size)]
    joined = [np.concatenate([own[i] for own in everyone if i < len(own)]) for i in range(11)]
    together = trained(everyone[world.rank], 3, seed=world.rank)
    np.testing.assert_allclose(
        together, trained(joined, 3, comm=launch.mpi().COMM_SELF), rtol=1e-10
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode, "every": 3} for mode in ("average", "admm", "ssp", "asp")),
        *({"mode": mode, "every": 1, "largest": 0.3} for mode in ("allreduce", "average", "ssp")),
    ],
    ids=str,
)
def test_every_mode_converges_and_ends_with_one_model(world, options):
    found = trained(batches_of(world.rank, world.size), 40, world.rank, **options)
    assert (
        np.mean((X @ found[:-1] + found[-1] - Y) ** 2)
        < (0.1 if options["mode"] == "asp" else 0.01) * Y.var()
    )
    np.testing.assert_array_equal(found, world.allgather(found)[0])


def test_the_filter_sends_less(world, folder):
    for largest in (1, 0.02):
        trained(batches_of(0, 1), 1, largest=largest, run=folder / str(largest))
    sent = [
        read_manifest(folder / name / "snapshot-000001/manifest.json")["metrics"]["steps"][0][
            "bytes_sent"
        ]
        for name in ("1", "0.02")
    ]
    assert sent[1] <= sent[0] / 2


@pytest.mark.parametrize(
    "options", [{}, {"mode": "admm"}, {"mode": "average", "largest": 0.3}], ids=str
)
def test_a_signal_stops_at_a_snapshot_from_which_it_goes_on(world, folder, options):
    batches = batches_of(world.rank, world.size)

    def interrupt(epoch):
        if epoch == 1 and world.rank == world.size - 1:
            signal.raise_signal(signal.SIGUSR1)

    with pytest.raises(SystemExit, match="75"):
        trained(batches, 4, each_epoch=interrupt, run=folder, **options)
    epochs = []
    resumed = trained(batches, 4, seed=9, each_epoch=epochs.append, run=folder, **options)
    assert epochs == [2, 3]
    np.testing.assert_array_equal(resumed, trained(batches, 4, **options))
