"""The control server: it takes requests from the intake and carries the replies back, never waiting for a client.

Each round takes a bounded number of requests from every client, so one that floods, stalls or sends rubbish is refused
while the others are served. An emergency stop is exempt from every limit on rate: the intake has told the tick of it
before it gets here.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rtsim.executive.scheduling.waiting import wait_readable
from rtsim.native import queue
from rtsim.native.ordering import fence_from_python
from rtsim.native.record import record_in
from rtsim.service.control.address import Listener
from rtsim.service.control.intake import local, state
from rtsim.service.control.intake.state import MAX_BURST, MAX_UNANSWERED, Ports
from rtsim.service.control.intake.thread import IntakeThread, new_intake
from rtsim.service.control.remote_server import RemoteServer
from rtsim.service.control.request import TOO_MANY_REPLY, Request, admit

_FLOODS_HEARD = 4
"""In one round. Further floods are refused unread, but for an emergency stop."""
_DEPARTED_HEARD = 32
"""In one round: clients that were dropped before their turn, as a stream of connections is. Further ones are
passed over, unless they sent one of `_STOPPING_WORDS`."""
_STOPPING_WORDS = re.compile(rb"stop|disarm|pause")
_WRITE_BYTES = 256 * 1024  # more than a socket takes at once
_MAX_UNSENT_BYTES = 4 * 2**20  # several times the largest reply, which is a large rig's catalogue


@dataclass
class _Client:
    slot: int
    serial: int
    unsent: bytearray = field(default_factory=bytearray)
    requests: list[Request] = field(default_factory=list)
    refusals: int = 0
    """How many of the lines that the intake dropped have had their refusal."""
    finished: bool = False
    """It will send no more, and all that it sent has been taken."""
    flooding: bool = False
    cut_off: bool = False
    """It gets no more replies, and only its emergency stops are served."""


class ControlServer:
    """The server of the Unix socket, and of remote control if there is any.

    `poll` returns the requests. Each may be answered then or in any later round.
    """

    def __init__(self, listener: Listener, remote: RemoteServer | None = None) -> None:
        self.listener, self._remote = listener, remote
        self.was_flooded = False
        """Whether the last poll found input waiting already."""
        self._estops_queued = 0
        self._clients: dict[int, _Client] = {}
        """By serial number."""
        self._intake = intake = new_intake(state.QUEUE_BYTES, _MAX_UNSENT_BYTES if remote else 8, TOO_MANY_REPLY)
        self._slots = np.asarray(intake.clients)
        ports = record_in(np.asarray(intake.ports), Ports)
        ports.listener = listener.socket.fileno()
        if remote:
            remote.hand_over(ports, self._send_remote)
        self.thread = IntakeThread(intake)

    @property
    def estops_served(self) -> int:
        """How many of the emergency stops that the intake has heard are no longer on their way to `poll`."""
        return self._estops_queued + int(self._intake.flags[state.ESTOPS_NOT_QUEUED])

    def poll(self, timeout: float) -> list[Request]:
        self.flush()
        self.was_flooded = wait_readable([self.thread.notify], 0)
        if not self.was_flooded and not wait_readable([self.thread.notify], timeout):
            return self._remote.poll() if self._remote else []
        os.eventfd_read(self.thread.notify)
        self._intake.flags[state.ROUND] += 1
        slots = self._slots.copy()  # before the queue, so that a client seen to be finished has nothing left in it
        fence_from_python()

        lines: dict[tuple[int, int], list[bytes]] = defaultdict(list)
        remote_messages = []
        for record in queue.records(queue.drain(self._intake.requests)):
            if record.kind == state.ESTOP:
                self._estops_queued += 1
            if record.source == state.REMOTE:
                remote_messages.append(record.payload)
            else:
                lines[record.source, record.value].append(record.payload)

        for slot in np.flatnonzero(slots["serial"]).tolist():
            lines.setdefault((slot, int(slots["serial"][slot])), [])
        requests, floods, departed = [], 0, 0
        present = self._slots["serial"].tolist()
        for (slot, serial), taken in lines.items():
            if present[slot] != serial:
                departed += 1
                if departed > _DEPARTED_HEARD and not any(map(_STOPPING_WORDS.search, taken)):
                    continue
            client = self._clients.get(serial) or self._clients.setdefault(serial, _Client(slot, serial))
            dropped = 0
            if slots["serial"][slot] == serial:
                dropped = max(int(slots["refused"][slot]) - client.refusals, 0)
                client.finished = bool(slots["finished"][slot])
            if taken or dropped:
                requests += self._admit(client, taken, dropped, floods_heard=floods >= _FLOODS_HEARD)
                floods += client.flooding
        return requests + (self._remote.poll(remote_messages) if self._remote else [])

    def _admit(self, client: _Client, lines: list[bytes], dropped: int, floods_heard: bool) -> list[Request]:
        """One client's requests of this round, given how many more the intake has dropped."""
        waiting = [request for request in client.requests if not request.answered]
        room = min(MAX_BURST, MAX_UNANSWERED - len(waiting))
        client.flooding = bool(dropped) or len(lines) > room
        if client.cut_off or (client.flooding and floods_heard):
            room = 0
        send = partial(bytearray.extend, client.unsent)
        taken = []
        for count, line in enumerate(lines):
            if request := admit(line, send, over_limit=count >= room):
                request.flooding = client.flooding
                taken.append(request)
        client.requests = waiting + taken
        client.refusals += dropped
        if len(client.unsent) + dropped * len(TOO_MANY_REPLY) > _MAX_UNSENT_BYTES:
            self._cut_off(client)
        elif not client.cut_off:
            send(TOO_MANY_REPLY * dropped)
        return taken

    def flush(self) -> None:
        """Write what can be written, and forget the clients that have gone."""
        intake = self._intake
        for client in list(self._clients.values()):
            if client.unsent and not client.cut_off:
                data = np.frombuffer(bytes(client.unsent[:_WRITE_BYTES]), np.uint8)
                sent = local.send(intake.clients, intake.locks, client.slot, client.serial, data.ctypes.data, len(data))
                # What a client sent before it left is still served.
                del client.unsent[: len(client.unsent) if sent == local.GONE else sent]
            is_done = client.finished and not client.unsent and all(request.answered for request in client.requests)
            if is_done or len(client.unsent) > _MAX_UNSENT_BYTES:
                self._cut_off(client)
            if client.cut_off:
                client.unsent.clear()
            if self._slots["serial"][client.slot] != client.serial:
                del self._clients[client.serial]
                for request in client.requests:
                    request.answered = True

    def _cut_off(self, client: _Client) -> None:
        if not client.cut_off:
            client.cut_off = True
            local.hang_up(self._intake.clients, self._intake.locks, client.slot, client.serial)
            self.thread.wake()

    def _send_remote(self, payload: bytes) -> None:
        queue.put(self._intake.remote_replies, queue.Record(0, 0, 0, 0, 0, payload))
        self.thread.wake()

    def disown(self) -> None:
        """In a forked child: let go of the descriptors, and leave the socket's file to the parent."""
        self.listener.socket.close()
        for descriptor in self.thread.descriptors():
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def close(self) -> None:
        self.flush()
        self.thread.close()
        self.listener.close()
