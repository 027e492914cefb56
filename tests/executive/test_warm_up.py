"""The warm-up before tick 0 runs the traced code, and leaves no trace."""

import ctypes

import numpy as np
import pytest

from rtsim.executive import loop as loop_module
from rtsim.propagator import build_program
from rtsim.propagator.machine import NOW
from rtsim.systems import Diagram, External, State, System, update
from rtsim.systems.native_model import NativeInstance, NativeModel, native_step
from tests.executive.loops import Counter, columns, make_loop

CALLS = []
_STEP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: CALLS.append("native") or 0)


class Native(NativeModel):
    x = State(1, output=True)
    step = native_step("x", period="1 ms")

    def open(self):
        address = ctypes.cast(_STEP, ctypes.c_void_p).value
        return NativeInstance(step=address, start=address)


class Python(System):
    x = State(1, output=True)

    @update("x", period="1 ms")
    def note(self, c):
        CALLS.append("python")
        return c.x + 1


class Late(System):
    noise = State(1, output=True)

    @update("noise", period="10 ms", offset="5 ms")
    def draw(self, c):
        return c.normal()


def program_with(**models):
    diagram = Diagram()
    for name, model in {"armed": External(), "refusal": External(), **models}.items():
        diagram.add(name, model)
    return build_program(diagram, step_ns=1_000_000, injectable=True)


def memory(loop):
    arrays = (*loop.state, loop.machine.mem, loop.machine.plan, loop.bank.state, loop._ring.state)
    return [np.asarray(array).tobytes() for array in arrays]


@pytest.mark.parametrize(
    "models",
    [{"a": Native(task=False), "b": Native(task=True), "c": Python(python="beside")}, {"a": Python(python="inside")}],
)
def test_it_calls_nothing_outside_and_changes_no_memory_and_no_row(models):
    program, runs = program_with(counter=Counter(rate=1000), late=Late(), **models), []
    for warm in (True, False):
        CALLS.clear()
        loop = make_loop(program, 8)
        before = memory(loop)
        if warm:
            loop.warm_up()
        assert memory(loop) == before and not CALLS
        loop.pace.period_ns = 0  # so that the tick waits for its tasks
        with loop.python_models():
            runs.append(columns(loop))
        assert CALLS
        loop.release()
    np.testing.assert_equal(*runs)


def test_it_steps_a_copy_through_events_that_are_not_due_yet(monkeypatch):
    program, copies, copy = program_with(late=Late()), [], loop_module.isolated_copy
    monkeypatch.setattr(loop_module, "isolated_copy", lambda *given: copies.append(copy(*given)) or copies[0])
    make_loop(program, 8).warm_up()
    assert copies[0].words[NOW] == program.step_ns
    assert copies[0].mem[program.regions["late.noise"].slot] != 0
