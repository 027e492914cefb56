"""Programs that send a frame to a serial port at a fixed rate: `python -m tools.benchmarks.senders NAME PORT ...`.

Each asks for the same real-time priority, and keeps the cores awake. With `--contend`, a thread in the process that
sends keeps the GIL busy.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import struct
import threading
import time
from pathlib import Path

import serial

from rtsim.executive.scheduling.realtime import Grant, keeping_awake

FRAME = struct.Struct("<2sfH")
BAUD = 50_000_000
PRIORITY = 80
SPIN_S = 200e-6
PENDULUM = Path(__file__).parents[2] / "configs" / "robots" / "pendulum.urdf"
RIG = """format = 1
[executive]
rate = {rate}
[device.out]
driver = "frames"
role = "emulate"
port = "{port}"
baud = {baud}
rate = {rate}
"""
CLOCK = 'from_device = [{ name = "time", signal = "model.clock.output" }]\n[model.clock]\ntype = "Ramp"\nslope = 1\n'
PLANT = f"""from_device = [{{ name = "angle", signal = "encoder.hinge.position" }}]
to_device = [{{ name = "torque", signal = "motor.hinge.command" }}]
[plant]
description = "{PENDULUM}"
[joint.hinge]
position = 1.0
[encoder.hinge]
joint = "hinge"
[motor.hinge]
joint = "hinge"
"""


def _contend() -> None:
    def churn() -> None:
        while True:
            _ = [{"n": n} for n in range(2000)]

    threading.Thread(target=churn, daemon=True).start()


def _prepare(options: argparse.Namespace) -> serial.Serial:
    if options.contend:
        _contend()
    if options.cpu is not None:
        os.sched_setaffinity(0, {options.cpu})
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    return serial.Serial(options.port, timeout=0)


def _frame(value: float) -> bytes:
    return FRAME.pack(b"\xaa\x55", value, 0)


def rtsim(options: argparse.Namespace) -> None:
    from rtsim.cli import main

    if options.contend:
        os.register_at_fork(after_in_child=_contend)  # the tick is in the forked executive
    text = RIG.format(rate=options.rate, port=options.port, baud=BAUD) + (PLANT if options.pendulum else CLOCK)
    Path("rig.toml").write_text(text)
    settings = [f"--set={setting}" for setting in options.set]
    if options.cpu is not None:
        settings.append(f"--set=executive.cpu={options.cpu}")
    main(["run", "rig.toml", "--duration", str(options.seconds), "--report", "report.json", "--quiet", *settings])


def python(options: argparse.Namespace) -> None:
    """Sleeps, then spins. With `--pendulum` it also reads a torque and steps MuJoCo, and drops missed time slots."""
    if options.pendulum:
        import mujoco

        model = mujoco.MjModel.from_xml_path(str(PENDULUM))
        model.opt.timestep, model.opt.integrator = 1 / options.rate, mujoco.mjtIntegrator.mjINT_RK4
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_CONTACT
        data = mujoco.MjData(model)
        angle, torque = data.qpos, data.qfrc_applied
        angle[0] = 1.0
    port, clock, period = _prepare(options), time.perf_counter, 1 / options.rate
    slots, slot, skipped, ticks, start = round(options.seconds * options.rate), 0, 0, 0, clock()
    while slot < slots:
        deadline = start + slot * period
        if deadline - clock() > SPIN_S:
            time.sleep(max(deadline - clock() - SPIN_S, 0))
        while clock() < deadline:
            pass
        if options.pendulum:
            if len(received := port.read(FRAME.size)) == FRAME.size:
                torque[0] = FRAME.unpack(received)[1]
            port.write(_frame(angle[0]))
            mujoco.mj_step(model, data)
            missed = max(int((clock() - start) / period) - slot, 0)
            slot, skipped = slot + missed, skipped + missed
        else:
            port.write(_frame(deadline - start))
        slot, ticks = slot + 1, ticks + 1
    Path("report.json").write_text(json.dumps({"ticks": ticks, "skipped": skipped}))


def drake(options: argparse.Namespace) -> None:
    from pydrake.systems.analysis import Simulator
    from pydrake.systems.framework import LeafSystem

    port, system = _prepare(options), LeafSystem()

    def send(context: object) -> None:
        port.write(_frame(context.get_time()))

    system.DeclarePeriodicPublishEvent(1 / options.rate, 0.0, send)
    simulator = Simulator(system)
    simulator.set_target_realtime_rate(1.0)
    simulator.AdvanceTo(options.seconds)


def basilisk(options: argparse.Namespace) -> None:
    from Basilisk.architecture import sysModel
    from Basilisk.simulation import simSynch
    from Basilisk.utilities import SimulationBaseClass

    class Sender(sysModel.SysModel):
        def UpdateState(self, now_ns: int) -> None:
            port.write(_frame(now_ns / 1e9))

    port, simulation = _prepare(options), SimulationBaseClass.SimBaseClass()
    simulation.CreateNewProcess("process").addTask(simulation.CreateNewTask("task", round(1e9 / options.rate)))
    pacing, sender = simSynch.ClockSynch(), Sender()
    pacing.accelFactor, pacing.accuracyNanos = 1.0, 10_000  # by default it lets the clock be 10 ms out
    simulation.AddModelToTask("task", pacing)
    simulation.AddModelToTask("task", sender)
    simulation.InitializeSimulation()
    simulation.ConfigureStopTime(round(options.seconds * 1e9))
    simulation.ExecuteSimulation()


SENDERS = {"rtsim": rtsim, "python": python, "drake": drake, "basilisk": basilisk}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=SENDERS)
    parser.add_argument("port")
    parser.add_argument("rate", type=float)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--contend", action="store_true")
    parser.add_argument("--cpu", type=int, help="the core of the thread that sends")
    parser.add_argument("--pendulum", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    with contextlib.nullcontext() if arguments.name == "rtsim" else keeping_awake(Grant()):
        SENDERS[arguments.name](arguments)
