"""Which readings are a lost count. Each is (arrival time, position), from a board that sends no velocity."""

import math

import numpy as np
import pytest

from rtsim.devices.bridging.jumps import JumpWatch, has_jumped
from rtsim.devices.codec import Io
from rtsim.native.record import record_in, size_of

PERIOD = 0.005
TIMES = np.arange(1, 400) * PERIOD
AWAKE = (TIMES < 1) | (TIMES > 1.02)
SWING = 2 + 1.5 * np.sin(8 * TIMES)


def jumps(times, positions, period=0.0):
    """The times at which a jump is found. Of readings that arrive together only the last is seen."""
    io, watch = (record_in(np.zeros(size_of(kind), np.uint8), kind) for kind in (Io, JumpWatch))
    io.period_ns, watch.margin, watch.period = round(PERIOD * 1e9), 0.05, period
    unit, found = io.units[0], []
    unit.derives_velocity = 1
    for time, following, position in zip(times, [*times[1:], math.inf], positions, strict=True):
        unit.samples, unit.sampled_ns, unit.position = unit.samples + 1, round(time * 1e9), position
        if following > time and has_jumped(io, unit, watch, 100_000_000):
            found.append(time)
    return found


@pytest.mark.parametrize(("lost", "speed"), [(0.15, 0), (-0.5, 1), (3, 10), (math.tau, 0), (40, 100)])
def test_a_count_that_is_lost_is_found_once_at_the_second_reading(lost, speed):
    positions = 7 + speed * TIMES - lost * (TIMES >= 1)
    assert jumps(TIMES[AWAKE], positions[AWAKE]) == [TIMES[TIMES > 1.02][1]]


def test_a_restart_between_two_samples_is_found_too():
    assert len(jumps(TIMES, np.where(TIMES < 1, 0.5 + 0.001 * np.sin(50 * TIMES), 0.0))) == 1


@pytest.mark.parametrize(
    "positions",
    [
        pytest.param(np.random.default_rng(0).normal(1, 0.015, len(TIMES)), id="noise"),
        pytest.param(np.where(np.arange(len(TIMES)) % 50 == 7, 90.0, 1.0), id="wild readings"),
        pytest.param(3 * TIMES**3 % math.tau, id="unsigned wrap"),
        pytest.param(np.round((math.pi - 5 * TIMES) % math.tau - math.pi, 2), id="signed wrap"),
        pytest.param(np.floor(2 * TIMES) * math.tau / 6, id="Hall sensors"),
        pytest.param(np.maximum(TIMES - 1, 0) * 300, id="sudden start"),
        pytest.param(np.minimum(TIMES, 1) * 300, id="hard stop"),
        pytest.param(5 * np.cos(8 * (TIMES // 0.02 * 0.02)), id="a sensor slower than its link"),
    ],
)
def test_ordinary_readings_are_no_jump(positions):
    assert not jumps(TIMES, positions)


def slow_sensor(start):
    """It is updated at every fourth sample and flickers by a count. Its joint moves 1.5 rad, at up to 300 rad/s^2."""
    updates = np.arange(len(TIMES)) // 4
    return 7 - 0.75 * np.cos(np.clip(20 * (0.02 * updates - start), 0, math.pi)) + 0.0015 * (updates % 3 == 0)


@pytest.mark.parametrize("start", [0.5, 0.505, 0.51, 0.515])
def test_a_brisk_start_on_a_sensor_that_is_slower_than_its_link_is_no_jump(start):
    assert not jumps(TIMES, slow_sensor(start))


def test_a_slow_sensor_that_loses_its_count_is_found_by_its_next_update():
    (found,) = jumps(TIMES, slow_sensor(0.5) - 0.15 * (TIMES > 1.5))
    assert 1.5 < found < 1.535


def test_a_quick_sensor_that_has_come_to_rest_is_not_taken_for_a_slow_one():
    positions = np.round(5 + 2 * np.tanh(20 * (TIMES - 0.5)), 3) - 0.1 * (TIMES > 1.5)
    assert jumps(TIMES, positions) == [TIMES[TIMES > 1.5][1]]


def test_whole_turns_of_a_signal_that_wraps_do_not_matter():
    assert not jumps(TIMES, np.where(TIMES < 1, 1 + 6 * math.tau, 1), period=2 * math.tau)


@pytest.mark.parametrize("seed", range(10))
def test_frames_that_are_late_lost_or_out_of_order_are_no_jump(seed):
    random = np.random.default_rng(seed)
    delays = np.where(random.random(len(TIMES)) < 0.05, random.uniform(0, 0.08, len(TIMES)), 0.0)
    kept = (random.random(len(TIMES)) > 0.2) & (abs(TIMES - random.uniform(0.5, 1.5)) > 0.04)
    arrivals, positions = (TIMES + delays)[kept], SWING[kept]
    assert not jumps(np.maximum.accumulate(arrivals), positions)
    assert not jumps(np.sort(arrivals), positions[np.argsort(arrivals)])
