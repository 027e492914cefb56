"""Linear systems. Each is continuous, unless it is given a rate."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rtsim.compiler import array
from rtsim.models.blocks.base import SignalBlock, numbers, update_rate
from rtsim.models.stepping import Stepping
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem, Problems
from rtsim.systems import Input, Member, Output, State, System, View, derivative, update


class Filter(SignalBlock):
    """A Butterworth low-pass or high-pass filter, or a second-order band-pass or notch.

    It is a chain of state-variable sections, which stay well scaled at any frequency. With a rate, the integrators
    follow the trapezoidal rule, warped so that the given frequency stays where it is.
    """

    kind = Param.choice("lowpass", "highpass", "bandpass", "notch", default="lowpass", description="What it passes.")
    frequency = Param("Hz", positive=True, description="The cutoff, or the centre of the band.")
    order = Param.integer(minimum=1, maximum=8, default=None, description="Of a low-pass or high-pass; by default 1.")
    quality = Param("", positive=True, default=None, description="A band's centre over its width; by default 1.")
    initial = numbers("It starts settled at this input.", default=0.0)
    rate = update_rate("it is continuous")
    in_output_unit = ("initial",)

    input = Input(SignalBlock.width, SignalBlock.output_unit)

    def check(self) -> None:
        super().check()
        unused = "order" if self._banded else "quality"
        if self.given(unused):
            raise ConfigError(f"has no meaning for a {self.kind} filter; leave it out", self.place(unused))
        if self.rate and self.frequency >= self.rate / 2:
            raise ConfigError(f"is not under half the rate; give under {self.rate / 2:g} Hz", self.place("frequency"))

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        if self.rate:
            return []
        dampings = [1 / (self.quality or 1.0)] if self._banded else self._sections
        shapes = [pole for damping in dampings for pole in (np.roots([1, damping, 1]) if damping else [-1.0])]
        poles = [complex(pole) * math.tau * self.frequency for pole in shapes]
        return stepping.pole_warnings(poles, "the filter", "give it a rate", self.place("frequency"))

    def declare(self) -> dict[str, Member]:
        width, unit = self.width(), self.output_unit()
        settled = np.broadcast_to(self.initial, width)
        passed = settled if self.kind in ("lowpass", "notch") else np.zeros(width)
        states = {}
        for section, second_order in enumerate(self._sections):
            states[f"low{section}"] = State(width, initial=passed if section else settled)
            if second_order:
                states[f"band{section}"] = State(width)
        if self.rate:
            states["output"] = State(width, unit, initial=passed, output=True)
            return {**states, "advance": update(*states, rate="rate")(Filter._advance)}
        return {
            **states,
            "output": Output(lambda self, c: self._output(c), width, unit),
            "flow": derivative(*states)(lambda self, c: self._run(c, None)[1]),
        }

    @property
    def _banded(self) -> bool:
        return self.kind in ("bandpass", "notch")

    @property
    def _sections(self) -> list[float]:
        """Twice the damping ratio of each section of the filter, or zero for a section of the first order."""
        order = 2 if self._banded else self.order or 1
        return [2 * math.sin(math.pi * (2 * k + 1) / (2 * order)) for k in range(order // 2)] + [0.0] * (order % 2)

    def _output(self, c: View) -> Any:
        # Read from its state, a low-pass output does not depend on the input, and so breaks an algebraic loop.
        return c[f"low{len(self._sections) - 1}"] if self.kind == "lowpass" else self._run(c, None)[0]

    def _advance(self, c: View) -> Any:
        signal, states = self._run(c, np.tan(math.pi * c.frequency * c.dt))
        return states | {"output": signal}

    def _run(self, c: View, warped: Any) -> tuple[Any, dict[str, Any]]:
        """The output, with the states' rates, or their next values if there is a warped half step."""
        signal, g, changes = c.input, 0.0 if warped is None else warped, {}

        def integrator(name: str, flow: Any) -> Any:
            changes[name] = math.tau * c.frequency * flow if warped is None else c[name] + 2.0 * g * flow
            return c[name] + g * flow

        for section, damping in enumerate(self._sections):
            if self._banded:
                damping = 1.0 / c.quality if self.given("quality") else 1.0
            if self._sections[section]:
                high = (signal - (damping + g) * c[f"band{section}"] - c[f"low{section}"]) / (1.0 + g * (damping + g))
                band = integrator(f"band{section}", high)
            else:
                high = band = (signal - c[f"low{section}"]) / (1.0 + g)
            low = integrator(f"low{section}", band)
            signal = {"lowpass": low, "highpass": high, "bandpass": damping * band, "notch": high + low}[self.kind]
        return signal, changes


class StateSpace(System):
    """A linear system, x' = A x + B u and y = C x + D u. With a rate, A x + B u is the next x, and y is held."""

    A = Param.array("", (None, None), min_length=1, max_length=100, description="States by states, as a list of rows.")
    B = Param.array("", (None, None), description="States by inputs.")
    C = Param.array("", (None, None), min_length=1, description="Outputs by states.")
    D = Param.array("", (None, None), default=None, description="Outputs by inputs; by default zero.")
    initial = Param.vector("", None, scalar=True, default=0.0, description="The state at the start.")
    rate = update_rate("it is continuous")

    input = Input(lambda self: self.B.shape[1])
    state = State(lambda self: len(self.A), initial="initial", output=True)

    def check(self) -> None:
        problems, n, m, p = Problems(), len(self.A), max(self.B.shape[1], 1), len(self.C)
        for name, shape in {"A": (n, n), "B": (n, m), "C": (p, n), "D": (p, m), "initial": (n,)}.items():
            found = np.shape(getattr(self, name))
            if found not in ((), shape):
                sizes = [" by ".join(map(str, sizes)) for sizes in (found, shape)]
                problems.add(f"has {sizes[0]} elements; with {n} states, give {sizes[1]}", self.place(name))
        problems.raise_if_any()

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        poles = [] if self.rate else np.linalg.eigvals(self.A).tolist()
        return stepping.pole_warnings(poles, "its fastest mode", "discretise it", self.place("A"))

    def declare(self) -> dict[str, Member]:
        if self.rate:
            advance = update("state", "output", rate="rate")(lambda self, c: (self._flow(c), self._observed(c)))
            return {"output": State(len(self.C), output=True), "advance": advance}
        return {"output": Output(StateSpace._observed, len(self.C)), "flow": derivative("state")(StateSpace._flow)}

    def _times(self, c: View, matrix: str, vector: Any) -> Any:
        return array([c[matrix]]).reshape(getattr(self, matrix).shape) @ array([vector]).reshape(-1)

    def _flow(self, c: View) -> Any:
        return self._times(c, "A", c.state) + self._times(c, "B", c.input)

    def _observed(self, c: View) -> Any:
        # A D of zeros is left out, so that it closes no algebraic loop.
        direct = self._times(c, "D", c.input) if self.given("D") and self.D.any() else 0.0
        return self._times(c, "C", c.state) + direct
