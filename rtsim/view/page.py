"""The web server behind every 3D view. It serves only what it holds, and reaches no other host."""

from __future__ import annotations

import contextlib
import io
import ipaddress
import logging
import socket
import time
from typing import TYPE_CHECKING, Any, Self

from rtsim.params.errors import ConfigError, require

if TYPE_CHECKING:
    import viser

HOST, PORT = "127.0.0.1", 8080
_FRAME_S = 1 / 30


def set_value(control: Any, value: object) -> None:
    """viser's annotations hide the setter."""
    control.value = value


def _check_host(host: str) -> None:
    """viser would try a thousand ports on an address that is not ours, and then wait for ever."""
    try:
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            bound = probe.getsockname()[0]
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f'cannot serve on "{host}" ({error}); give an address of this PC, such as {HOST}') from None
    if not ipaddress.ip_address(bound).is_loopback:
        logging.getLogger("rtsim").warning("the page has no password: anyone who can reach %s can use it", host)


class Page:
    """Takes `port`, or the next one that is free; 0 takes any."""

    def __init__(self, host: str = HOST, port: int = PORT) -> None:
        module = require("viser", "view", "the 3D view")
        if not 0 <= port <= 65535:
            raise ConfigError(f"there is no port {port}; give one from 0 to 65535")
        _check_host(host)
        with contextlib.redirect_stdout(io.StringIO()):  # viser's banner
            self.server: viser.ViserServer = module.ViserServer(host, port, label="rtsim", verbose=False)
        # Hiding the button is not enough: any page could still ask for a tunnel to a public host.
        self.server.request_share_url = lambda verbose=True: None
        self.server.gui.configure_theme(
            control_width="large",
            show_logo=False,
            show_share_button=False,
            brand_color=(33, 102, 199),
        )
        self.server.gui.main_panel.dock_right()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server.get_port()}"
        self._open = True

    def refresh(self, elapsed_s: float) -> None:
        """A page that follows something brings itself up to date here."""

    def serve(self) -> None:
        """Keep the page up to date until it is closed."""
        last = time.monotonic()
        while self._open:
            time.sleep(_FRAME_S)
            now = time.monotonic()
            self.refresh(now - last)
            last = now

    def close(self) -> None:
        if self._open:
            self._open = False
            with contextlib.redirect_stdout(io.StringIO()):
                self.server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
