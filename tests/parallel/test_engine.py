import time

import numpy as np
import pytest

from hpcml.errors import InputError
from hpcml.kernels.rows import SparseRows
from hpcml.parallel import world as world_module
from hpcml.parallel.clock import Clock
from hpcml.parallel.exchange import open_exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import CountStore
from hpcml.parallel.table import QUEUED_ADDS, SharedSums, Table
from hpcml.parallel.transport import Transport
from tests.helpers import dense

pytestmark = pytest.mark.mpi


def count_table(exchange, keys, width, lockstep=False):
    shard = Shard(keys, exchange.world.rank, exchange.world.size)
    return Table(exchange, shard, CountStore(np.full(shard.size, 1000), width), lockstep)


def pause(world, seconds):
    """As a slow kernel would, with the rank still serving."""
    world.compute([lambda: time.sleep(seconds)])


@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.parametrize("width", [3, 5003])
def test_the_table_sums_all_ranks_deltas(world, lockstep, width):
    def deltas_of(rank):
        random, matrix = np.random.default_rng(rank), np.zeros((101, width), np.int32)
        np.add.at(
            matrix, (random.integers(101, size=200), random.integers(width, size=200)), rank != 1
        )
        return matrix

    with open_exchange(world, 2) as exchange:
        table, own = count_table(exchange, 101, width, lockstep), deltas_of(world.rank)
        keys = np.flatnonzero(own.any(axis=1))
        table.add(keys, SparseRows.from_dense(own[keys]))
        assert (dense(table.get(np.arange(101)), width) >= own).all()
        exchange.settle()
        asked = np.array([100, 3, 3, 0, *range(101)])
        np.testing.assert_array_equal(
            dense(table.get(asked), width), sum(map(deltas_of, range(world.size)))[asked]
        )


@pytest.mark.parametrize("lockstep", [False, True])
def test_a_selection_names_its_keys_once_and_asks_an_owner_in_one_message(
    world, lockstep, monkeypatch
):
    sent, send = [], Transport.send
    monkeypatch.setattr(Transport, "send", lambda *given: sent.append(given[1:]) or send(*given))
    with open_exchange(world, 4) as exchange:
        table = count_table(exchange, 10_007, 3, lockstep)
        selection = table.select(np.arange(world.rank % 2, 10_007, 2))
        ones = SparseRows.from_dense(np.outer(selection.keys % 5, [1, 0, 1]))
        selection.add(ones)
        exchange.settle()
        sent.clear()
        selection.add(SparseRows.from_dense(np.zeros((len(selection.keys), 3))))
        rows = selection.fetch()()
        requests = [arrays for _, subject, arrays in sent if subject >= 0]
    alike = len(range(world.rank % 2, world.size, 2))
    np.testing.assert_array_equal(dense(rows, 3), alike * dense(ones, 3))
    assert len(requests) == (world.size - 1) * (1 + lockstep)
    assert all(len(arrays[2]) == 0 for arrays in requests)


def test_sums_pass_32_bits_and_include_later_own_writes(world):
    with open_exchange(world, 4) as exchange:
        sums = SharedSums(exchange, 2500, lockstep=False)
        sums.add(np.full(2500, 2**40))
        exchange.settle()
        pending = sums.fetch()
        exchange.settle()
        sums.add(np.arange(2500))
        np.testing.assert_array_equal(pending(), world.size * 2**40 + np.arange(2500))


def test_large_messages_go_in_pieces(world, monkeypatch):
    monkeypatch.setattr(world_module, "PIECE_BYTES", 1000)
    with open_exchange(world, 1) as exchange:
        echo = exchange.serve(lambda arrays, respond: respond(arrays))
        sent = np.arange(9973.0).reshape(-1, 1)
        [[echoed, nothing]] = exchange.collect(
            [exchange.ask((world.rank + 1) % world.size, echo, [sent, sent[:0]])]
        )
    np.testing.assert_array_equal(echoed, sent)
    assert nothing.shape == (0, 1)
    np.testing.assert_array_equal(world.sum(np.arange(997)), world.size * np.arange(997))
    values = [{"array": sent * rank, "text": "x" * 5000} for rank in range(world.size)]
    np.testing.assert_equal(world.allgather(values[world.rank]), values)
    np.testing.assert_equal(world.gather(values[world.rank]), values if world.is_root else [])
    np.testing.assert_equal(world.alltoall(values), [values[world.rank]] * world.size)
    np.testing.assert_equal(world.on_root(lambda: values), values)


def test_integers_travel_packed_between_hosts_and_arrive_whole(world):
    world.hosts = [f"host{rank}" for rank in range(world.size)]
    limits = [0, 127, 128, -128, -129, 2**15 - 1, 2**15, -(2**15) - 1, 2**31, -(2**63)]
    sent = [np.full((1000, 2), 300, np.int32), *(np.array([1, limit]) for limit in limits)]
    with open_exchange(world, 1) as exchange:
        echo = exchange.serve(lambda arrays, respond: respond(arrays))
        [echoed] = exchange.collect([exchange.ask((world.rank + 1) % world.size, echo, sent)])
    for array, original in zip(echoed, sent, strict=True):
        np.testing.assert_array_equal(array, original, strict=True)
    assert world.spent["bytes_sent"] < 0.3 * sent[0].nbytes  # there and back


@pytest.mark.parametrize("peers", [1, 2, 3])
def test_at_most_r_peers_are_asked_at_a_time(world, peers, monkeypatch):
    """As seen on the wire: a peer counts from a request's leaving until its answer's coming."""
    unanswered, most = np.zeros(world.size, int), 0
    send, receive = Transport.send, Transport.receive

    def counting_send(self, peer, subject, arrays):
        nonlocal most
        unanswered[peer] += subject >= 0
        most = max(most, np.count_nonzero(unanswered))
        send(self, peer, subject, arrays)

    def counting_receive(self):
        for message in receive(self):
            unanswered[message.source] -= message.subject < 0
            yield message

    monkeypatch.setattr(Transport, "send", counting_send)
    monkeypatch.setattr(Transport, "receive", counting_receive)
    with open_exchange(world, peers) as exchange:
        table, keys = count_table(exchange, 97, 2), np.arange(97)
        for _ in range(5):
            table.add(keys, SparseRows.from_dense(np.ones((97, 2))))
            table.get(keys)
    assert most == min(peers, world.size - 1)


def test_a_paused_owner_holds_its_senders_back(world):
    with open_exchange(world, 4) as exchange:
        table, keys, times = count_table(exchange, 97, 2), np.arange(97), []
        world.comm.Barrier()  # in which, unlike in the table's own, no rank is served
        if world.is_root:
            time.sleep(0.3)  # serving nobody
        woke = time.time()
        for _ in range(QUEUED_ADDS + 1):
            table.add(keys, SparseRows.from_dense(np.ones((97, 2))))
            times.append(time.time())
        assert times[-1] >= world.allgather(woke)[0]


@pytest.mark.parametrize("staleness", [0, 1, 3, None])
def test_no_rank_is_more_than_s_clocks_ahead(world, staleness):
    """Rank 0 holds still until the others have got as far as they may, and a little longer."""
    steps, lead = 8, 0
    with open_exchange(world, 4) as exchange:
        clock = Clock(exchange, staleness)
        finished = SharedSums(exchange, world.size, lockstep=False)
        for step in range(steps):
            if world.is_root:
                allowed = steps if staleness is None else min(step + staleness + 1, steps)
                while finished.get()[1:].min(initial=steps) < allowed:
                    pause(world, 0.001)
                pause(world, 0.02)
                assert finished.get()[1:].max(initial=allowed) == allowed
            lead = max(lead, step - finished.get().min())
            finished.add(np.arange(world.size) == world.rank)
            clock.tick()
    if world.size > 1:
        assert max(world.allgather(lead)) == (steps - 1 if staleness is None else staleness)


@pytest.mark.parametrize("staleness", [0, 2, None])
def test_all_ranks_meet_at_the_same_steps(world, staleness):
    random, meetings = np.random.default_rng(world.rank), []
    with open_exchange(world, 4) as exchange:
        clock = Clock(exchange, staleness)
        for step in range(1, 41):
            pause(world, random.uniform(0, 0.003))
            if clock.tick(world.rank == world.size - 1 and step % 7 == 1) or step == 40:
                meetings.append(world.allgather(step))
    assert meetings and all(len(set(steps)) == 1 for steps in meetings)
    assert staleness is None or len(meetings) >= 6


def test_one_ranks_input_error_reaches_all(world):
    with pytest.raises(InputError, match="the last rank's") as caught, world.together():
        if world.rank == world.size - 1:
            raise InputError("the last rank's")
    assert caught.value.shared == (world.size > 1)
