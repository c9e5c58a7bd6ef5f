"""test_examples.py runs these on several ranks, since they need PyTorch."""

import pytest
import torch
from torch import nn

import hpcml
from hpcml.parallel import launch
from tests.plugin.test_numpy_loops import X, Y, batches_of

pytestmark = pytest.mark.mpi
torch.set_num_threads(1)


def trained(batches, epochs, seed=0, noisy=False, frozen=(), **options):
    torch.manual_seed(seed)
    middle = [nn.BatchNorm1d(9), nn.Dropout(0.2)] if noisy else []
    model = nn.Sequential(nn.Linear(300, 9), *middle, nn.Tanh(), nn.Linear(9, 1)).double()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    decay = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
    job = hpcml.Distributed(model, optimizer, state=[decay], **options)
    for epoch in job.epochs(epochs):
        model[0].requires_grad_(epoch not in frozen)
        for x, y in job.batches((torch.tensor(X[rows]), torch.tensor(Y[rows])) for rows in batches):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x)[:, 0], y).backward()
            optimizer.step()
        decay.step()
    return model.state_dict()


def test_allreduce_is_one_rank_on_the_joined_batches(world):
    everyone = [batches_of(rank, world.size) for rank in range(world.size)]
    joined = [[row for own in everyone if i < len(own) for row in own[i]] for i in range(11)]
    torch.testing.assert_close(
        trained(everyone[world.rank], 3, world.rank),
        trained(joined, 3, comm=launch.mpi().COMM_SELF),
    )


@pytest.mark.parametrize("mode", ["allreduce", "asp"])
def test_layers_may_be_frozen_and_unfrozen(world, mode):
    batches = batches_of(world.rank, world.size)
    before, after = (trained(batches, n, mode=mode, frozen=range(0, 9, 2)) for n in (1, 3))
    torch.testing.assert_close(before["0.weight"], trained(batches, 0)["0.weight"])
    torch.testing.assert_close(after, world.allgather(after)[0], rtol=0, atol=0)
    assert not torch.equal(before["0.weight"], after["0.weight"])


@pytest.mark.parametrize("mode", ["ssp", "asp", "admm"])
def test_ranks_end_with_the_same_parameters_and_buffers(world, mode):
    state = trained(batches_of(world.rank, world.size), 2, world.rank, noisy=True, mode=mode)
    torch.testing.assert_close(state, world.allgather(state)[0], rtol=0, atol=0)
    assert state["1.running_mean"].abs().min() > 0


@pytest.mark.parametrize("mode", ["allreduce", "average", "admm"])
def test_a_resumed_loop_has_the_same_bits(world, folder, mode):
    batches, options = batches_of(world.rank, world.size), {"noisy": True, "mode": mode}
    trained(batches, 2, world.rank, run=folder, **options)
    resumed = trained(batches, 4, 99, run=folder, **options)
    torch.testing.assert_close(resumed, trained(batches, 4, world.rank, **options), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["allreduce", "average", "admm"])
def test_a_fused_optimiser_under_a_grad_scaler_stands_one_ranks_overflow(world, mode):
    def weights(fused):
        torch.manual_seed(0)
        model, scaler = nn.Linear(300, 1), torch.amp.GradScaler("cpu", 2.0 ** (4 + world.rank))
        optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=fused)
        job = hpcml.Distributed(model, optimizer, mode=mode, every=2)
        for _ in job.epochs(2):
            for step, rows in enumerate(job.batches(batches_of(world.rank, world.size))):
                optimizer.zero_grad()
                errors = model(torch.tensor(X[rows]).float())[:, 0] - torch.tensor(Y[rows]).float()
                overflow = torch.inf if (world.rank, step) == (1, 3) else 1
                scaler.scale(errors.square().mean() * overflow).backward()
                scaler.step(optimizer)
                scaler.update()
        return model.weight

    torch.testing.assert_close(weights(fused=True), weights(fused=False))
