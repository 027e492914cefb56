"""The rig file's tables that no lower layer owns, and the keys that the rig adds to a model's or a motor's."""

from __future__ import annotations

from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError
from rtsim.propagator.faults.fault import Fault

FORMAT = 1


class Switch(Parameterized):
    """The key that every named table may have."""

    enabled = Param.boolean(default=True, description="false leaves it out, as from an included file or by --set.")


class ModelKeys(Switch):
    """The keys that a `[model.NAME]` table has beside the parameters of its type."""

    type = Param.any(description='A built-in model, or "my_models.py:ClassName".')
    inputs = Param.mapping(
        Param.any(), default={}, description="For each input: a signal, a constant, or a list of them to join."
    )
    outputs = Param.mapping(
        Param.string(),
        default={},
        description='For an output: the plant\'s input that it adds to, as "frame.tip.force".',
    )


class Limits(Parameterized):
    """A motor's `limits` table: what the gate lets through to it, and what trips. All values are at the joint."""

    command = Param.limits(
        "*", default=None, description="The command, or an impedance's position, is kept within these."
    )
    effort = Param(
        "N*m|N",
        non_negative=True,
        default=None,
        description="An effort, current or impedance command is kept within this. Otherwise a device enforces it.",
    )
    slew = Param(
        "*",
        positive=True,
        default=None,
        description="The most that the command, or its position, may change in a second.",
    )
    speed = Param(
        "rad/s|m/s",
        positive=True,
        default=None,
        description="A greater speed is a fault, and no greater velocity is commanded.",
    )
    position = Param.limits(default=None, description="A position outside these is a fault, and is never commanded.")
    encoder = Param.reference(
        "encoder", default=None, description="What measures the joint. Left out: the one beside the motor."
    )
    target = Param.reference(
        "signal",
        default=None,
        description="The position that the motor is sent to. Left out: the command, or its controller's.",
    )
    arm_tolerance = Param(
        "rad|m",
        positive=True,
        finite=False,
        default=None,
        description="Arming is refused while the target is further than this from the joint.",
    )


class HomingKeys(Parameterized):
    """A motor's `homing` table, for a joint whose encoder does not know its zero. All values are at the joint."""

    effort_limit = Param("N*m|N", positive=True, description="The most effort until the joint is homed.")
    speed_limit = Param(
        "rad/s|m/s",
        positive=True,
        description="Until then a greater speed is a fault, and no more than half of this is commanded.",
    )
    velocity = Param(
        "rad/s|m/s",
        default=None,
        description="Search at this velocity, whose sign says which way. Left out: `ctl zero` or `zero_on` homes it.",
    )
    position = Param("rad|m", default=None, description="Where the joint is at the stop or the switch.")
    switch = Param.reference("signal", default=None, description="The switch to find. Left out: a hard stop.")
    switch_level = Param.choice(
        "high", "low", default="high", description="Whether that signal is non-zero or zero while it is pressed."
    )
    park = Param(
        "rad|m", default=None, description="Where the joint goes afterwards. Left out: just inside its position limits."
    )
    start = Param.reference(
        "signal",
        default=None,
        description="Search only while this is non-zero, and again each time that it rises. Left out: once armed.",
    )
    timeout = Param("s", positive=True, default=30.0, description="Homing that takes longer is a fault.")
    kp = Param(
        "N*m/rad|N/m",
        positive=True,
        default=None,
        description="The search's stiffness in effort, current or impedance mode. Left out: from its effort_limit.",
    )
    kd = Param(
        "N*m*s/rad|N*s/m", positive=True, default=None, description="Its damping. Left out: from the plant's inertia."
    )

    def check(self) -> None:
        if self.velocity is None:
            for key in filter(self.given, ("position", "switch", "park", "start", "kp", "kd")):
                raise ConfigError("is for a search; give velocity too", self.place(key))
        elif self.velocity == 0:
            raise ConfigError("a search must move; give a velocity towards the stop or switch", self.place("velocity"))
        elif self.position is None:
            raise ConfigError("is missing; give the joint's position at the stop or switch", self.place("position"))
        if self.given("switch_level") and not self.switch:
            raise ConfigError("has no effect without switch; give that too", self.place("switch_level"))


class EncoderKeys(Switch):
    """The keys that an `[encoder.NAME]` table has beside the encoder's own parameters."""

    zero = Param(
        "rad|m",
        default=0.0,
        description="A simulated encoder reads this much less, as if it were not homed. A real one has `offset`.",
    )
    zero_on = Param.reference("signal", default=None, description="Zero it each time that this becomes non-zero.")
    zero_to = Param.any(default=None, description="What it is then made to read: a constant or a signal; else 0.")
    absolute = Param.boolean(
        default=None,
        description="true: a real one keeps its count without power, so a zero outlasts a restart of its device. "
        "false: its `offset` does not, which draws a warning. Left out: only a zero set in the run is doubted.",
    )

    def check(self) -> None:
        if self.given("zero_to") and not self.zero_on:
            raise ConfigError("has no effect without zero_on; give that too", self.place("zero_to"))


class MotorKeys(Switch):
    """The keys that a `[motor.NAME]` table has beside the motor's own parameters."""

    command = Param.any(
        default=None,
        description="A signal or a constant; for an impedance, also a table of position, velocity, kp, kd and effort. "
        "Left out, or false: an emulated device's, or zero.",
    )
    limits = Param.table(Limits, default={}, description="The gate's limits.")
    homing = Param.table(HomingKeys, default=None, description="Its position limits wait until the joint is homed.")


OWN_KEYS: dict[str, type[Switch]] = {"model": ModelKeys, "motor": MotorKeys, "encoder": EncoderKeys}
"""For the kinds of table to which the rig adds more keys than `enabled`, those keys."""


class Trip(Switch):
    """A condition on a signal that ends in a fault, and keeps the rig from being armed."""

    signal = Param.reference("signal", description="What to watch. Every element of a vector is judged.")
    above = Param("*", default=None, description="Trip when it is above this.")
    below = Param("*", default=None, description="Trip when it is below this.")
    departs_by = Param("*", positive=True, default=None, description="Trip when it is this far from the reference.")
    reference = Param.reference("signal", default=None, description="Left out: a real sensor's own model.")
    for_ = Param("s", non_negative=True, default=0.0, description="Only once that has lasted longer than this.")

    def check(self) -> None:
        if not any(self.given(key) for key in ("above", "below", "departs_by")):
            raise ConfigError("the trip has no condition; give above, below or departs_by")
        if self.given("reference") and not self.given("departs_by"):
            raise ConfigError("has no effect without departs_by; give that too", self.place("reference"))


class Safety(Parameterized):
    """Which devices the gate watches."""

    watch = Param.list(
        Param.reference("device"),
        default=None,
        description="The devices whose silence or error is a fault, beside those that real motors depend on.",
    )


NAMED: dict[str, type[Parameterized]] = {"trip": Trip, "fault": Fault}
"""The other kinds of `[kind.NAME]` table."""
