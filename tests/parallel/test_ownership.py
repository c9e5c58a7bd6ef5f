import numpy as np
import pytest

from hpcml.parallel import resources
from hpcml.parallel.ownership import Shard, owners_of
from hpcml.parallel.schedule import RandomWalk
from hpcml.parallel.world import World


@pytest.mark.parametrize("ranks", [1, 2, 3, 5, 32])
@pytest.mark.parametrize("n_keys", [3, 50_021])
def test_shards_tile_the_keys(ranks, n_keys):
    owners = owners_of(np.arange(n_keys), ranks)
    for rank in range(ranks):
        shard = Shard(n_keys, rank, ranks)
        assert shard.keys().tolist() == np.flatnonzero(owners == rank).tolist()
        assert shard.rows_of(shard.keys()).tolist() == list(range(shard.size))


@pytest.mark.parametrize("ranks", [8, 1000])
def test_owners_are_even_also_for_keys_in_a_pattern(ranks):
    assert np.ptp(np.bincount(owners_of(np.arange(100_003), ranks))) <= 1
    assert np.bincount(owners_of(ranks * np.arange(10**6), ranks)).max() < 1.2 * 10**6 / ranks


def test_each_rank_walks_its_own_permutations():
    walks = [RandomWalk(rank, 11) for rank in (0, 1)]
    laps = [tuple(walk.next_peer(range(11)) for _ in range(11)) for walk in walks * 2]
    assert len(set(laps)) == 4 and all(sorted(lap) == list(range(11)) for lap in laps)


def test_memory_follows_the_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "250")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert resources.memory_per_rank(World()) == 800 * 2**20


def test_memory_follows_the_cgroups_above_the_process(tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("1234\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    assert list(resources._cgroup_limits(tmp_path / "membership", tmp_path)) == [1234]
