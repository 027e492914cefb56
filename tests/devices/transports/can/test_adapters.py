"""The three adapters, judged by python-can and moteus's client, on real pseudo-terminals and sockets."""

import asyncio
import contextlib
import os
import random
import select
import socket
import struct
import time

import can
import moteus
import pytest

from rtsim.devices.can import CanFrame
from rtsim.devices.harness import Bench, build
from rtsim.devices.runtime import step
from rtsim.devices.runtime.stopping import send_stop
from rtsim.devices.transports.can import socketcan
from rtsim.devices.transports.can.frame import LENGTHS
from rtsim.native import journal, queue
from rtsim.params.errors import ConfigError
from tests.devices.pairs import read_until, stats
from tests.devices.transports.can import node
from tests.devices.transports.can.node import COMMAND, REPLY

MS = 1_000_000


def emulator(folder, adapter, nodes=(1,), entries=None, **bus):
    keys = node.keys("emulate", "pty:link", nodes, bus={"adapter": adapter, **bus})
    return Bench(build(keys, folder=folder), journal=entries)


def random_frames(count):
    rng = random.Random(1)
    for _ in range(count):
        extended, fd = rng.random() < 0.5, rng.random() < 0.5
        remote = not fd and rng.random() < 0.2
        size = rng.choice(LENGTHS[: 16 if fd else 9])
        identifier = rng.randrange(1 << rng.choice((11, 29))) if extended else rng.randrange(0x300, 0x800)
        data = bytes(size) if remote else rng.randbytes(size)
        yield CanFrame(identifier, data, extended, remote, fd, not fd or rng.random() < 0.5)


def frames_in(entries, sent):
    found = [each for each in queue.records(queue.drain(entries)) if each.kind == journal.BUS_FRAME]
    return [CanFrame.parse(each.payload) for each in found if each.value == sent]


def as_message(frame):
    fields = {"arbitration_id": frame.identifier, "is_extended_id": frame.extended, "is_remote_frame": frame.remote}
    return can.Message(
        **fields, data=frame.data, dlc=len(frame.data), is_fd=frame.fd, bitrate_switch=frame.fd and frame.fast
    )


def test_python_can_drives_a_node_through_the_played_slcan_adapter(tmp_path, wait_for):
    entries, frames, heard = queue.make_queue(1 << 22), list(random_frames(200)), []
    with emulator(tmp_path, "slcan", entries=entries) as rig:
        rig["encoder.n1.position"] = 0.25
        with can.Bus(str(tmp_path / "link"), "slcan", bitrate=1_000_000, sleep_after_open=0) as client:
            for frame in frames:
                client.send(as_message(frame))
            client.send(as_message(node.frame(COMMAND, 1, 0.5)))
            reply = wait_for(lambda: client.recv(0.1))
        assert (reply.arbitration_id, struct.unpack("<d", reply.data)) == (REPLY + 1, (0.25,))
        wait_for(lambda: rig["motor.n1.command"] == 0.5)
        heard += frames_in(entries, sent=False)
    assert heard[:-1] == frames and stats(rig)["frames_in"] == 1


def test_python_can_reads_every_kind_of_frame_as_rtsim_spells_it(tmp_path):
    rig, frames = emulator(tmp_path, "slcan"), list(random_frames(50))
    (text,) = rig.bank.devices[0].setup.bus.spell([bytes(frame) for frame in frames], after_a_cut=False)
    with can.Bus("loop://", "slcan", sleep_after_open=0) as client:
        client.serialPortOrig.reset_input_buffer()
        for line, frame in zip(text.splitlines(keepends=True), frames, strict=True):
            client.serialPortOrig.write(line)
            got = client.recv(10)
            assert got.equals(as_message(frame), timestamp_delta=None, check_channel=False), frame


def test_a_client_at_another_bitrate_or_with_its_channel_closed_reaches_nothing(tmp_path, wait_for):
    with emulator(tmp_path, "slcan") as rig:
        port = os.open(tmp_path / "link", os.O_RDWR | os.O_NOCTTY)
        os.write(port, b"t20180000000000000040\r")
        read_until(port, b"\a")
        os.write(port, b"S6\rO\rt20180000000000000040\r")
        wait_for(lambda: stats(rig)["bus"]["errors"])
        assert stats(rig)["frames_in"] == 0
        os.write(port, b"C\rS8\rO\rt20180000000000000040\r")
        assert read_until(port, b"t18180000000000000000\r") and wait_for(lambda: rig["motor.n1.command"] == 2)
        os.close(port)


def test_moteuss_client_works_with_the_played_fdcanusb_and_its_checksums(tmp_path):
    async def exchange():
        with moteus.FdcanusbDevice(path=str(tmp_path / "link"), command_timeout=30) as device:
            await device.send_frame(moteus.Frame(arbitration_id=COMMAND + 1, data=struct.pack("<d", 0.5)))
            return await asyncio.wait_for(device.receive_frame(), 60)

    with emulator(tmp_path, "fdcanusb") as rig:
        rig["encoder.n1.position"] = 0.25
        reply = asyncio.run(exchange())
        assert (reply.arbitration_id, struct.unpack("<d", reply.data), reply.is_fd) == (REPLY + 1, (0.25,), False)
        port = os.open(tmp_path / "link", os.O_RDWR | os.O_NOCTTY)
        os.write(port, b"can send 0001 010000 BF *FE\n")
        assert read_until(port, b"\n") == b"OK *BD\r\n"
        os.write(port, b"can send 0001 010000 BF *FF\n")
        assert read_until(port, b"\n").startswith(b"ERR")
        os.close(port)


@pytest.mark.parametrize("adapter", ["slcan", "fdcanusb"])
def test_a_host_drives_two_devices_through_a_second_rig_and_its_stop_plan_stops_both(tmp_path, wait_for, adapter):
    first = build(node.keys("host", "link", (1, 2), timeout=60, bus={"adapter": adapter}), folder=tmp_path)
    second = build(node.keys("host", "", (3,), timeout=60, rate=100, bus=first.setup.bus), name="other")
    host = Bench(first, second)
    with emulator(tmp_path, adapter, (1, 2, 3)) as bench:
        host.bank.open()
        for number in 1, 2, 3:
            bench[f"encoder.n{number}.position"] = host[f"motor.n{number}.setpoint"] = number
            host[f"motor.n{number}.enabled"] = 1

        def commands():
            return [bench[f"motor.n{number}.command"] for number in (1, 2, 3)]

        wait_for(lambda: host.tick() or (commands() == [1, 2, 3] and host["encoder.n3.position"] == 3))
        plan = host.bank.links[0].shared_plan
        os.write(plan.descriptor, b"t201800" if adapter == "slcan" else b"can send 201 00")  # killed in mid-line
        send_stop(plan)
        wait_for(lambda: commands() == [0, 0, 0])
        host.bank.close()


@pytest.mark.parametrize(
    ("adapter", "text"), [("slcan", b"z\r\rt18\r#t1810\r"), ("fdcanusb", b"OK\r\nOK *BD\r\nOK *BE\r\nrcv 1x1 00\r\n")]
)
def test_garbled_lines_are_errors_of_the_bus_and_acknowledgements_are_not(tmp_path, wait_for, adapter, text):
    host = Bench(build(node.keys("host", "link", timeout=60, bus={"adapter": adapter}), folder=tmp_path))
    with emulator(tmp_path, adapter) as bench:
        host.bank.open()
        os.write(bench.bank.links[0].descriptor, text)
        bench["encoder.n1.position"] = 1
        wait_for(lambda: host.tick() or (host["encoder.n1.position"] == 1 and stats(host)["bus"]["errors"]))
        assert stats(host)["bus"]["errors"] == 2
        host.bank.close()


def test_the_played_wire_takes_each_frames_time_and_the_lowest_identifier_goes_first(tmp_path):
    entries = queue.make_queue(1 << 20)
    rig = emulator(tmp_path, "slcan", (1, 2, 3), entries, bitrate=125_000, data_bitrate=None)
    rig.bank.open()
    port, start_ns = os.open(tmp_path / "link", os.O_RDWR | os.O_NOCTTY), time.monotonic_ns()
    os.write(port, b"O\r" + b"".join(b"t20%d80000000000000000\r" % number for number in (3, 2, 1)))
    while not select.select([port], [], [], 0.01)[0]:
        step.receive(rig.bank.state, 0, start_ns)  # until it has read the lines, with its clock standing still
    heard, arrivals = os.read(port, 100), []
    for step_us in range(0, 8000, 10):
        step.receive(rig.bank.state, 0, start_ns + 1000 * step_us)
        arrivals += [(frame.identifier, step_us) for frame in frames_in(entries, sent=False)]
    heard += read_until(port, b"t1818")
    os.close(port)
    rig.bank.close()
    # A frame of 8 bytes is 135 bits at the most: 1080 us. Each reply wins over the client's next request.
    assert arrivals == [(0x203, 1080), (0x202, 3 * 1080), (0x201, 5 * 1080)]
    assert [line[:4] for line in heard.split(b"\r") if line] == [b"t183", b"t182", b"t181"]


def test_an_adapter_that_refuses_or_does_not_answer_is_named(tmp_path):
    with emulator(tmp_path, "slcan"), pytest.raises(ConfigError, match=r"fdcanusb adapter .* answered .* check port"):
        Bench(build(node.keys("host", "link", bus={"adapter": "fdcanusb"}), folder=tmp_path)).bank.open()


class Kernel:
    """What SocketCAN's raw socket does, over a datagram socket pair: one frame for each read or write."""

    def __init__(self, monkeypatch):
        self.ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        self.ours.setblocking(False)
        monkeypatch.setattr(socketcan, "open_socket", lambda interface, fd: theirs)
        self.entries = queue.make_queue(1 << 22)
        keys = node.keys("host", "rtsim-none", (1, 2), bus={"adapter": "socketcan"}, rate=1000)
        self.device = build(keys)
        self.device.write_bus_signals()
        self.rig, self.rows = Bench(self.device, journal=self.entries), []

    def written(self):
        found = []
        with contextlib.suppress(BlockingIOError):
            while True:
                found.append(self.ours.recv(100))
        return found

    def error(self, bits, data=bytes(8)):
        self.ours.send(struct.pack("<IB3x8s", 1 << 29 | bits, 8, data))

    def tick(self, count=1, answers=True, reads=True):
        """Returns the torques that were written."""
        torques = []
        for _ in range(count):
            for number in (1, 2) if answers else ():
                self.ours.send(bytes(node.frame(REPLY, number, self.rig.ticks))[:16])
            self.now_ns += MS
            step.receive(self.rig.bank.state, self.rig.ticks, self.now_ns)
            self.rows.append(self.rig.memory.copy())
            step.send(self.rig.bank.state, self.rig.ticks, self.now_ns, True)
            self.rig.ticks += 1
            torques += [struct.unpack("<8xd", each)[0] for each in (self.written() if reads else ())]
        return torques


@pytest.fixture
def kernel(monkeypatch):
    kernel = Kernel(monkeypatch)
    kernel.rig.bank.open()
    kernel.now_ns = time.monotonic_ns()
    for number in 1, 2:
        kernel.rig[f"motor.n{number}.setpoint"], kernel.rig[f"motor.n{number}.enabled"] = number, 1
    assert kernel.tick(3)[-2:] == [1, 2]
    yield kernel
    kernel.rig.bank.close()
    kernel.ours.close()


def test_socketcan_takes_both_sizes_of_frame_and_shows_the_load(kernel):
    frames = list(random_frames(8))
    queue.drain(kernel.entries)
    for frame in frames:
        kernel.ours.send(bytes(frame)[: 72 if frame.fd else 16])
    kernel.tick(answers=False)
    assert frames_in(kernel.entries, sent=False) == frames
    kernel.tick(250)
    assert kernel.rig["bus.can.load"] == pytest.approx(4 * 135e-6 * 1000)


def test_bus_off_is_an_error_at_once_and_nothing_old_goes_out_afterwards(kernel):
    kernel.error(0x204, bytes([0, 0x20, 0, 0, 0, 0, 136, 7]))
    kernel.error(0x40)
    assert kernel.tick(5, answers=False) == []
    assert "bus-off" in stats(kernel.rig)["error"] and stats(kernel.rig)["bus"]["state"] == "bus-off"
    shown = [kernel.rig[f"bus.can.{name}"] for name in ("off", "errors", "transmit_errors", "receive_errors")]
    assert shown == [1, 2, 136, 7]
    kernel.error(0x100)
    assert set(kernel.tick(20)) == {0} and kernel.rig["device.it.error"] == kernel.rig["bus.can.off"] == 0


def test_a_queue_that_stays_full_is_an_error_and_what_waited_is_dropped(kernel, wait_for):
    kernel.tick(90, reads=False)
    assert kernel.rig["device.it.error"] == 0
    kernel.tick(30, reads=False)
    assert "commands have not left" in stats(kernel.rig)["error"]
    kernel.written()  # the kernel's own queue, which takes privilege to drop
    assert set(kernel.tick(20)) == {0}
    assert "sudo ip link set rtsim-none down" in wait_for(lambda: stats(kernel.rig)["warnings"])[0]


def test_faults_act_on_whole_frames_and_the_run_replays_bit_for_bit(kernel):
    def inject(kind, **options):
        step.set_link_fault(kernel.rig.bank.state, 0, *kernel.device.link_fault(kind, options), 1)

    inject("lose", probability=0.5, **{"from": "host"})
    sent = kernel.tick(100)
    assert 70 < len(sent) < 130 and abs(sent.count(1) - sent.count(2)) < 40 and set(sent) == {1, 2}
    inject("flip", probability=0.2)
    kernel.tick(100)
    assert kernel.rig["device.it.bad_frames"] == 0, "identifiers and lengths are left alone"
    kernel.error(0x40)
    kernel.tick(5, answers=False)

    again = Bench(kernel.device, journal=kernel.entries, replay=True)
    for tick, row in enumerate(kernel.rows):
        step.receive(again.bank.state, tick, 0)
        again.memory[:4] = row[:4]
        assert again.memory.tobytes() == row.tobytes()
        step.send(again.bank.state, tick, 0, True)


def test_a_kernel_or_an_interface_without_can_is_explained():
    with pytest.raises(ConfigError, match=r"modprobe can_raw|no CAN interface rtsim-none"):
        Bench(build(node.keys("host", "rtsim-none", bus={"adapter": "socketcan"}))).bank.open()
