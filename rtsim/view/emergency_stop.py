"""The one command that a viewer can send."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtsim.params.errors import ConfigError
from rtsim.service.client import Client, Refused

TIMEOUT_S = 3.0


@dataclass(frozen=True)
class EmergencyStop:
    """It goes to `control` if that is given, and else to the socket that the rig announces."""

    control: str | None = None
    key: str | Path | None = None
    server_key: str | Path | None = None

    def press(self, status: Mapping[str, Any]) -> str | None:
        """Returns why the rig was not stopped, if it was not. A rig that hangs holds it for some seconds."""
        try:
            address = self.control or status.get("control")
            if not address:
                raise ConfigError("no rig with a control socket has been heard")
            with Client(address, key=self.key, server_key=self.server_key, timeout=TIMEOUT_S) as client:
                with suppress(TimeoutError):  # in doubt, stop
                    if not self.control and client.status()["pids"] != status.get("pids"):  # that path, on another PC
                        raise ConfigError("the control socket belongs to another rig; give --control")
                client.estop()
        except (ConfigError, Refused, OSError) as error:
            return f"The rig was NOT stopped: {error}"
        return None
