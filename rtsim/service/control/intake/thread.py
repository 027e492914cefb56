"""The intake's thread: its compiled loop, and the object that starts and ends it.

The loop never takes the GIL. It runs at real-time priority where that is granted, so it rests after each round for
twice as long as the round took: a flood then costs a third of a core at most.
"""

from __future__ import annotations

import mmap
import os
import select
import signal
import threading
from typing import Any, cast

import numba
import numpy as np

from rtsim.executive.scheduling import affinity, realtime
from rtsim.executive.scheduling.waiting import wait_readable
from rtsim.native import libc, queue
from rtsim.native.intrinsics import address_of, load_acquire
from rtsim.native.kernel import kernel
from rtsim.native.ordering import fence_from_python
from rtsim.native.record import Words, record_in, records_in
from rtsim.service.control.intake import local, remote, state
from rtsim.service.control.intake.state import (
    LINE_BYTES,
    MAX_CLIENTS,
    ROUTE_BYTES,
    ClientSlot,
    Intake,
    PollEntry,
    Ports,
)

_LISTENER, _WAKE, _REMOTE, _POLLED = range(MAX_CLIENTS, MAX_CLIENTS + 4)
_POLLIN = select.POLLIN
_IDLE_NS = 500_000_000  # only the closing of a finished client's descriptor waits this long
# A round gives floods 4 ms on each socket and then rests for 8 ms at most, which leaves the tick most of the 50 ms.
_FLOOD_BUDGET_NS, _LONGEST_REST_NS = 4_000_000, 8_000_000
_FLOOD_REST_NS = 1_000_000  # the least, so that a flood is read in large pieces
_SHORT_SLICE_NS = 100_000  # the least that Linux gives; without real-time priority, a short slice runs sooner


@kernel
def _wait(intake: Intake, count: int, nanoseconds: int) -> None:
    """Wait for one of the first `count` polled descriptors."""
    intake.scratch[0], intake.scratch[1] = 0, nanoseconds
    libc.ppoll(address_of(intake.polled), count, address_of(intake.scratch), 0)


@kernel
def _read_clients(intake: Intake, now_ns: int) -> bool:
    """Read every quiet client that has sent something, then floods in turn. Returns whether there was a flood."""
    ports, flooded = intake.ports[0], False
    for slot in range(MAX_CLIENTS):
        if intake.polled[slot].returned_events and not intake.clients[slot].flooding:
            local.read(intake, slot, now_ns)
    for _ in range(MAX_CLIENTS):
        slot = ports.next_flood = (ports.next_flood + 1) % MAX_CLIENTS
        if intake.polled[slot].returned_events and intake.clients[slot].flooding:
            local.read(intake, slot, now_ns)
            flooded = True
            if libc.monotonic_ns(intake.scratch) > now_ns + _FLOOD_BUDGET_NS:
                break
    return flooded


@kernel
def run(intake: Intake) -> None:
    """Serve both sockets until QUIT is set."""
    ports, polled = intake.ports[0], intake.polled
    remote_has_more = True
    while True:
        # Wait for input.
        for slot in range(MAX_CLIENTS):
            client = intake.clients[slot]
            if client.serial and client.finished and client.unwanted:
                local.close(intake, slot)
            polled[slot].descriptor = client.descriptor if client.serial and not client.finished else -1
        _wait(intake, _POLLED, 0 if remote_has_more else _IDLE_NS)
        if polled[_WAKE].returned_events:
            libc.read(ports.wake, address_of(intake.scratch), 8)
        quits = load_acquire(intake.flags, state.QUIT)

        # Take it. Clients come before newcomers, which may take their slots.
        start_ns = libc.monotonic_ns(intake.scratch)
        flooded = _read_clients(intake, start_ns)
        if polled[_LISTENER].returned_events:
            local.accept(intake, start_ns)
        remote_has_more = False
        if ports.remote_socket:
            remote_has_more = remote.serve(intake, libc.monotonic_ns(intake.scratch) + _FLOOD_BUDGET_NS)
        if ports.has_news:
            ports.has_news, intake.scratch[0] = False, 1
            libc.write(ports.notify, address_of(intake.scratch), 8)
        if quits:
            return

        rest_ns = 2 * (libc.monotonic_ns(intake.scratch) - start_ns)
        if flooded:
            rest_ns = max(rest_ns, _FLOOD_REST_NS)
        _wait(intake, 0, min(rest_ns, _LONGEST_REST_NS))


def new_intake(queue_bytes: int, remote_bytes: int, too_many: bytes) -> Intake:
    """The intake's memory, with no descriptor in it yet. The pages of its large buffers are touched only if used."""
    ports, clients, polled = cast(
        Any, (np.zeros(1, Ports), np.zeros(MAX_CLIENTS, ClientSlot), np.zeros(_POLLED, PollEntry))
    )
    return Intake(
        ports=ports,
        flags=np.zeros(state.FLAG_WORDS, np.int64),
        clients=clients,
        locks=np.zeros(MAX_CLIENTS, np.int64),
        polled=polled,
        lines=np.frombuffer(mmap.mmap(-1, MAX_CLIENTS * LINE_BYTES, mmap.MAP_PRIVATE), np.uint8),
        received=np.zeros(ROUTE_BYTES + LINE_BYTES, np.uint8),
        requests=queue.make_queue(queue_bytes),
        remote_replies=queue.make_queue(remote_bytes),
        outgoing=np.zeros(remote_bytes // 8, np.int64),
        too_many=np.frombuffer(too_many, np.uint8).copy(),
        scratch=np.zeros(2, np.int64),
    )


def is_intake_compiled() -> bool:
    """Whether `compile_intake` will be quick."""
    return bool(cast(Any, run).is_compiled((numba.typeof(new_intake(8, 8, b"")),)))


def compile_intake() -> None:
    """Compile or load the kernels, so that no request has to wait for that."""
    example = new_intake(8, 8, b"")
    cast(Any, run).compile((numba.typeof(example),))
    local.send(example.clients, example.locks, 0, 1, 0, 0)
    local.hang_up(example.clients, example.locks, 0, 1)
    fence_from_python()


class IntakeThread:
    """The running intake. Making one starts it, on memory whose `listener` and remote fields are filled in."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._ports = intake, record_in(np.asarray(intake.ports), Ports)
        self._estop_words: list[Words] = []
        """All are kept, since the thread may be about to write to one that has just been replaced."""
        self.notify, self._wake = (os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC) for _ in range(2))
        ports, polled = self._ports, records_in(np.asarray(intake.polled), PollEntry)
        ports.notify, ports.wake = self.notify, self._wake
        for entry in polled:
            entry.events = _POLLIN
        polled[_LISTENER].descriptor, polled[_WAKE].descriptor = ports.listener, ports.wake
        polled[_REMOTE].descriptor = ports.remote_descriptor if ports.remote_socket else -1
        compile_intake()
        self._thread = threading.Thread(target=self._run, name="rtsim intake", daemon=True)
        ports.has_news = True  # so its first round says that it has left Python, and needs the GIL no more
        self._thread.start()
        while self._thread.is_alive() and not wait_readable([self.notify], _IDLE_NS / 1e9):
            pass

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
        affinity.set_time_slice(_SHORT_SLICE_NS)
        run(self._intake)

    @property
    def native_id(self) -> int:
        return self._thread.native_id or 0

    def guard(self, estop_word: Words, priority: int) -> None:
        """From now on, stop the tick that has this word. `priority` is the thread's own; 0 is ordinary scheduling."""
        self._estop_words.append(estop_word)
        self._intake.flags[state.ESTOP_ADDRESS] = estop_word.ctypes.data
        realtime.set_priority(self.native_id, priority)

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def descriptors(self) -> list[int]:
        """All that it holds, but for the listener."""
        clients = records_in(np.asarray(self._intake.clients), ClientSlot)
        return [self.notify, self._wake, *(int(client.descriptor) for client in clients if client.serial)]

    def close(self) -> None:
        """End the thread, once it has sent the remote replies that wait, and close its descriptors."""
        fence_from_python()
        self._intake.flags[state.QUIT] = 1
        self.wake()
        self._thread.join()
        for descriptor in self.descriptors():
            os.close(descriptor)
