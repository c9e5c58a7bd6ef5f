"""The simulated network and the curves, against what theory gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcml.figures.kit import network
from hpcml.figures.kit.cluster import ALLREDUCE, Cost, Traffic, simulated
from hpcml.figures.kit.curves import Curve, Line, Panel, verdict


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=30))
def test_every_message_is_among_the_fastest_on_a_full_link(messages):
    ends = np.array(messages).T
    rates, is_held = network.fair_rates(*ends, 6), np.zeros(len(messages), bool)
    for links in ends:
        loads = np.bincount(links, rates)
        fastest = np.array([rates[links == link].max() for link in links])
        assert loads.max() <= 1 + 1e-9
        is_held |= (loads[links] > 1 - 1e-9) & (rates > fastest - 1e-9)
    assert is_held.all()


@pytest.mark.parametrize(
    ("peers", "bounds"), [(1, (0.632, 0.632)), (2, (0.729, 0.865)), (4, (0.805, 0.982))]
)
def test_the_real_schedule_lies_between_the_published_bounds(peers, bounds):
    assert network.published_bounds(peers) == pytest.approx(bounds, abs=0.001)
    assert bounds[0] - 0.01 < network.efficiency_at_a_moment(300, peers) < bounds[1] + 0.01


def test_an_exchange_with_all_peers_at_once_waits_for_the_largest_owner():
    largest = network.owned_shares(20).max()
    assert network.efficiency_of_exchange(20, 20) == pytest.approx(1 / 20 / largest, rel=0.05)


def test_one_peer_at_a_time_uses_half_of_the_links_as_in_a_closed_network_of_queues():
    assert network.efficiency_of_exchange(100, 1) == pytest.approx(0.5, abs=0.07)


def test_traffic_costs_time_unless_computing_hides_it():
    sent = network.GIGABIT
    costs = {1: Cost(8, 0, 0), 2: Cost(4.5, 9, sent), 4: Cost(99, 99, 2 * sent)}
    assert simulated(costs, 4, ALLREDUCE)[:2] == pytest.approx((3, 2))
    assert simulated(costs, 4, Traffic(False, overlaps=True))[:2] == pytest.approx((3, 0))


def test_seeds_make_a_band_and_a_curve_is_read_between_its_points():
    panel = Panel("", "", "")
    curve = Curve.of([Line(panel, "", [(1, 9), (2, 3), (3, 1)]), Line(panel, "", [(1, 7), (4, 5)])])
    assert np.array(curve).tolist() == [[1, 3], [8, 4], [7, 3], [9, 5]]
    assert (curve.falls_to(5), curve.falls_to(3), curve.rises_to(8)) == (2.5, np.inf, 1)
    assert [verdict(value, 10, 3) for value in (10, 3, 2)] == ["yes", "partly", "no"]
    assert [verdict(value, 3, 10) for value in (3, 10, 11)] == ["yes", "partly", "no"]
