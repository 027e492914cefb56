import contextlib
import grp
import json
import os
import socket
import stat
import subprocess
import sys
import threading

import pytest

from rtsim.access.zmq_keys import load_keys, make_keys
from rtsim.params.errors import NOWHERE, ConfigError
from rtsim.service.control import address, remote_server
from rtsim.service.control.address import Listener
from rtsim.service.control.client import Client
from rtsim.service.control.intake.state import MAX_CLIENTS
from rtsim.service.control.remote_server import RemoteServer
from rtsim.service.control.server import ControlServer


@contextlib.contextmanager
def echoing(poll):
    """Answers each request with its own verb."""
    over = threading.Event()

    def serve():
        while not over.wait(0.001):
            for request in poll():
                request.reply(verb=request.verb, tick=7)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@pytest.fixture
def path(tmp_path):
    server = ControlServer(Listener(tmp_path / "c.sock", "rig"))
    with echoing(lambda: server.poll(0.001)):
        yield server.listener.path
    server.close()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"\xff\xfe\x00garbage", "one line of JSON"),
        (b"[1, 2]", "object with a verb"),
        (b'{"verb": 5}', "object with a verb"),
        (b"[" * 100_000, "one line of JSON"),
        (b'{"verb": "get", "id": ' + b"[" * 30 + b"]" * 30 + b"}", "nested"),
        (b'{"verb": "get", "id": ' + b"9" * 10_000 + b"}", "one line of JSON"),
        (b"x" * 2_000_000, "at most"),
    ],
    ids=range(7),
)
def test_a_malformed_request_is_refused_and_the_next_one_served(path, line, cause):
    with address.connect(path, 60) as connection, connection.makefile("rb") as replies:
        connection.sendall(line + b'\n{"verb": "status", "id": 3}\n')
        refusal = json.loads(replies.readline())
        assert not refusal["ok"] and refusal["kind"] == "invalid" and cause in refusal["error"]
        assert json.loads(replies.readline()) == {"id": 3, "ok": True, "verb": "status", "tick": 7}


def test_a_flood_is_refused_but_an_estop_within_it_is_served(path):
    with address.connect(path, 60) as connection, connection.makefile("rb") as replies:
        connection.sendall(b'{"verb": "status"}\n' * 500 + b'{"verb": "estop"}\n')
        answers = [json.loads(replies.readline()) for _ in range(501)]
    assert sum("too many" in answer.get("error", "") for answer in answers) > 400
    assert any(answer.get("verb") == "estop" for answer in answers)


def test_idle_connections_lock_out_neither_a_newcomer_nor_a_working_client(path):
    with Client(path) as early, contextlib.ExitStack() as stack:
        early.status()
        for _ in range(3 * MAX_CLIENTS):
            stack.enter_context(address.connect(path, 60))
        with Client(path) as late:
            assert late.estop() == early.estop() == 7


def test_a_request_with_no_newline_is_answered_after_a_half_close(path):
    with address.connect(path, 60) as connection, connection.makefile("rb") as replies:
        connection.sendall(b'{"verb": "status"}')
        connection.shutdown(socket.SHUT_WR)
        assert json.loads(replies.read())["ok"]


def test_only_the_owner_or_the_group_may_use_the_socket(tmp_path):
    group = grp.getgrgid(os.getegid()).gr_name
    for name, mode in ((None, 0o600), (group, 0o660)):
        with contextlib.closing(Listener(tmp_path / "c.sock", "rig", name)) as listener:
            assert stat.S_IMODE(listener.path.stat().st_mode) == mode
    with pytest.raises(ConfigError, match="no group"):
        Listener(tmp_path / "c.sock", "rig", "no-such-group-here")


def test_a_live_socket_and_other_files_are_kept_and_a_stale_socket_is_replaced(path, tmp_path):
    with pytest.raises(ConfigError, match="in use"):
        Listener(path, "second")
    with Client(path) as client:
        assert client.status()["tick"] == 7
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ConfigError, match="not a socket"):
        Listener(tmp_path / "notes", "rig")
    assert (tmp_path / "notes").read_text() == "mine"
    Listener(tmp_path / "stale", "rig").socket.close()
    Listener(tmp_path / "stale", "rig").close()
    assert not (tmp_path / "stale").exists()


def test_a_client_finds_the_only_rig_wherever_its_socket_is(tmp_path):
    assert not list(address.runtime_directory().iterdir())
    deep = tmp_path / ("long" * 30)
    deep.mkdir()
    with contextlib.closing(Listener(deep / "c.sock", "a")):
        assert address.find_rig() == deep / "c.sock"
        with contextlib.closing(Listener(None, "b")), contextlib.closing(Listener(None, "b")):
            assert len(address.running_rigs()) == 3
            for vague in (None, "b"):
                with pytest.raises(ConfigError, match="several rigs"):
                    Client(vague)
            with pytest.raises(ConfigError, match=r"--control /\S+/b\.sock"):  # a name that two share will not do
                Client(None)
            with Client("a") as client:
                assert client.address == str(deep / "c.sock")
        with contextlib.closing(Listener(None, "b")), pytest.raises(ConfigError, match=r"--control b\b"):
            Client(None)
        with contextlib.closing(Listener(None, "b-2")), pytest.raises(ConfigError, match="no rig answers at b "):
            Client("b")
    assert not list(address.runtime_directory().iterdir())


@pytest.mark.parametrize("libzmq_is_hidden", [False, True])
def test_remote_control_serves_an_allowed_key_and_refuses_an_unknown_one(tmp_path, monkeypatch, libzmq_is_hidden):
    if libzmq_is_hidden:
        monkeypatch.setattr(remote_server, "_libzmq_functions", lambda: None)
    rig, friend, stranger = (make_keys(tmp_path, name) for name in ("rig", "friend", "stranger"))
    server = RemoteServer("tcp://127.0.0.1:*", load_keys(rig[1], [friend[0]]), NOWHERE)
    control = ControlServer(Listener(tmp_path / "c.sock", "rig"), server)
    with contextlib.closing(server), contextlib.closing(control), echoing(lambda: control.poll(0.001)):
        with Client(server.address, key=friend[1], server_key=rig[0]) as client:
            assert client.estop() == 7
        with pytest.raises(ConfigError, match="refused the keys"):
            Client(server.address, key=stranger[1], server_key=rig[0])
        with pytest.raises(ConfigError, match="needs your key"):
            Client(server.address)


def test_ctl_imports_neither_numba_nor_pint():
    code = "import sys, rtsim.cli.ctl; print({'numba', 'pint', 'numpy', 'zmq'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
