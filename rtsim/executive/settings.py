"""The rig file's `[executive]` table."""

from __future__ import annotations

from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError

_DAY = 86_400.0


class ExecutiveSettings(Parameterized):
    """The base rate, the integrator, and how the tick keeps to the clock."""

    rate = Param("Hz", default=1000.0, minimum=0.01, maximum=1e6, description="Ticks in a simulated second.")
    integrator = Param.choice(
        "rk4", "semi_implicit_euler", "adaptive", default="rk4", description="How continuous states advance."
    )
    substeps = Param.integer(default=1, minimum=1, maximum=10_000, description="Integrator steps in a tick.")
    tolerance = Param("", default=1e-9, positive=True, description='The error that "adaptive" allows in a step.')
    seed = Param.integer(default=0, minimum=0, maximum=2**53, description="Seeds all noise and injected faults.")
    speed = Param("", default=1.0, minimum=1e-3, maximum=1e3, description="Simulated seconds in a real second.")
    overrun = Param.choice(
        "catch_up",
        "skip",
        "stop",
        default="catch_up",
        description="After a late tick: run the missed ticks at once, drop their time slots, or end in a fault.",
    )
    max_overruns = Param.integer(
        default=None,
        minimum=0,
        maximum=2**53,
        description='More overruns than this is a fault. Left out: no limit, or 0 under "stop".',
    )
    max_consecutive_overruns = Param.integer(
        default=None,
        minimum=0,
        maximum=2**53,
        description="More overruns in a row is a fault. Left out: a second's worth while real motors are armed.",
    )
    max_lateness = Param(
        "s", default=None, positive=True, maximum=_DAY, description="A tick that starts later than this is a fault."
    )
    max_catch_up = Param(
        "s", default=1.0, positive=True, maximum=_DAY, description='A longer backlog is dropped even under "catch_up".'
    )
    hang_timeout = Param(
        "s",
        default=0.04,
        minimum=0.01,
        maximum=_DAY,
        description="While real motors are armed, an executive stuck for this long is killed and the motors stopped.",
    )
    arm_timeout = Param(
        "s",
        default=5.0,
        positive=True,
        maximum=_DAY,
        description="How long --arm waits for the reasons to refuse it to clear.",
    )
    priority = Param.integer(
        default=80, minimum=0, maximum=99, description="The tick's SCHED_FIFO priority, 2 to 99; 0 does not ask for it."
    )
    cpu = Param.integer(
        default=None,
        minimum=0,
        maximum=4095,
        description="The core for the tick. Left out: an isolated one, if there is one.",
    )
    spin = Param(
        "s",
        default=None,
        non_negative=True,
        maximum=0.004,
        description="Busy waiting before each deadline. Left out: it adapts, up to a quarter of the period.",
    )
    lock_memory = Param.boolean(default=True, description="Keep the executive's memory from being paged out.")
    keep_awake = Param.boolean(
        default=True, description="Keep every idle core out of its sleep states, where allowed. It costs power."
    )

    @property
    def step_ns(self) -> int:
        return round(1e9 / float(self.rate))

    def check(self) -> None:
        if self.priority == 1:
            raise ConfigError("1 leaves no room for the watchdog below it; give 2 to 99, or 0", self.place("priority"))
