"""HIL tests: the pytest plugin, waveform checks and campaigns.

pytest imports this package at every start, so names are imported on first use.
"""

from typing import TYPE_CHECKING

from rtsim.lazy import lazy_names

if TYPE_CHECKING:
    from rtsim.testing.campaign.run import sweep
    from rtsim.testing.check import Check, CheckFailed
    from rtsim.testing.live_rig import LiveRig
    from rtsim.testing.response.measure import bode
    from rtsim.testing.run import Run
    from rtsim.testing.trace import Trace
    from rtsim.testing.witness import RigFault

__all__ = ["Check", "CheckFailed", "LiveRig", "RigFault", "Run", "Trace", "bode", "sweep"]
__getattr__ = lazy_names(__name__)
