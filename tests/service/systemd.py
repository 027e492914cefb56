import contextlib
import socket

NOBODY = 65534


class Systemd:
    """Stands in for its notify socket."""

    def __init__(self, path):
        self.environment = {"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "80000"}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))

    def until(self, start):
        """The messages up to the first that starts so."""
        self._socket.settimeout(60)
        heard = [""]
        while not heard[-1].startswith(start):
            heard.append(self._socket.recv(4096).decode())
        return heard

    def waiting(self):
        self._socket.setblocking(False)
        heard = []
        with contextlib.suppress(BlockingIOError):
            while True:
                heard.append(self._socket.recv(4096).decode())
        return heard

    def close(self):
        self._socket.close()
