"""Scales that a protocol does not report, so that a host must be told them."""

from __future__ import annotations

import logging

from rtsim.devices.codec import POSITION, VELOCITY
from rtsim.devices.driver import Driver, Setup


def warn_of_assumed_scale(driver: Driver, setup: Setup, key: str) -> None:
    needed = any("encoder" in unit.parts or unit.mode in (VELOCITY, POSITION) for unit in setup.units)
    if needed and not driver.given(key):
        logging.getLogger("rtsim").warning(
            "%s: taking %s = %g; give it, since any other makes speed and position wrong",
            *(setup.name, key, getattr(driver, key)),
        )
