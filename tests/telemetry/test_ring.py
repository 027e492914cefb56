import os

import numpy as np
import pytest

from rtsim.telemetry.ring import Ring, push_row, ring_has_room


def test_rows_keep_their_order_across_the_wrap_and_a_full_ring_counts_what_it_drops():
    ring, tick = Ring(3, 8), 0
    for count in (5, 7, 10, 1):
        accepted = [push_row(ring.state, t, t * 10, np.array([t, -t, np.nan])) for t in range(tick, tick + count)]
        assert ring_has_room(ring.state) == (count < 8)
        rows = ring.drain()
        assert sum(accepted) == len(rows) == min(count, 8)
        assert rows.ticks.tolist() == list(range(tick, tick + len(rows)))
        np.testing.assert_array_equal(rows.times_ns, rows.ticks * 10)
        np.testing.assert_array_equal(rows.values.T, [rows.ticks, -rows.ticks, np.full(len(rows), np.nan)])
        tick += count
    assert ring.dropped == 2 and len(ring.drain()) == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_rows_of_a_writer_that_died_are_all_there():
    ring = Ring(2, 100)
    push_row(ring.state, 0, 0, np.zeros(2))
    if (child := os.fork()) == 0:
        for tick in range(1, 50):
            push_row(ring.state, tick, tick, np.full(2, float(tick)))
        os._exit(0)
    os.waitpid(child, 0)
    assert ring.drain().values[:, 1].tolist() == list(range(50))
