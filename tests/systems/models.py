"""Small models that several tests share."""

import numpy as np

from rtsim.params import Param
from rtsim.systems import Diagram, Input, State, System, derivative, output, update


class Lag(System):
    tau = Param("s", positive=True, default=0.1)
    u = Input(1)
    x = State(1)

    @derivative("x")
    def approach(self, c):
        return (c.u - c.x) / c.tau

    @output
    def y(self, c):
        return c.x


class Gain(System):
    k = Param(default=2.0)
    u = Input(None)

    @output
    def y(self, c):
        return c.k * c.u


class Sum(System):
    u = Input(1, summing=True)

    @output
    def y(self, c):
        return c.u


class Counter(System):
    rate = Param("Hz", default=None, positive=True)
    offset = Param("s", default=0.0)
    n = State(1, output=True)

    @update("n", rate="rate", offset="offset")
    def count(self, c):
        return c.n + 1


class Pendulum(System):
    length = Param("m", default=0.5)
    damping = Param("1/s", default=0.0)
    torque = Input(1, "N*m", default=0.0)
    angle = State(1, "rad", output=True, position=True)
    speed = State(1, "rad/s")

    @derivative("angle")
    def turn(self, c):
        return c.speed

    @derivative("speed")
    def swing(self, c):
        return c.torque / c.length**2 - 9.81 / c.length * np.sin(c.angle) - c.damping * c.speed


def wired(systems, *links):
    """A diagram of `systems`. A link is (source, target), where a source that is no string is fixed."""
    diagram = Diagram()
    for name, system in systems.items():
        diagram.add(name, system)
    for source, target in links:
        if isinstance(source, str):
            diagram.connect(source, target)
        else:
            diagram.fix(target, source)
    return diagram
