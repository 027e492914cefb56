"""From the trials to what is wrong with the rig file, and the keys that put it right."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from rtsim.native.record import Floats
from rtsim.studies.commissioning.corrections import Corrections
from rtsim.studies.commissioning.geometry import MOST_MISFIT, Arrangement, ImuOnPlant, imu_motion
from rtsim.studies.commissioning.response import following, respond, velocity_scale
from rtsim.studies.commissioning.setup import BenchSetup
from rtsim.studies.commissioning.trials import MotorTrial

_CLEARLY = 1.5
"""The factor by which another pairing must fit better, or by which a joint may answer unlike the plant's."""
_LEAST_SPIN = 0.05


class Diagnosis:
    """The reasoning over one session's trials. `corrections` holds its result.

    `by_hand` gives, for each encoder whose joint the user turned forwards, the encoder that moved and its sign.
    `pose` is where the plant's joints start, which stands for those whose real position is not known.
    """

    def __init__(
        self,
        setup: BenchSetup,
        trials: Sequence[MotorTrial],
        by_hand: Mapping[str, tuple[str, int]],
        pose: Mapping[str, Floats | float],
    ) -> None:
        self._setup, self._by_hand, self._pose, self._plant = setup, by_hand, pose, setup.rig.plant
        self.corrections = Corrections(setup)
        travels = {each: setup.travel_of(each) for each in setup.encoders}
        self._responses = {trial.subject.path: respond(trial, travels) for trial in trials}
        self._trials = [trial for trial in trials if self._moved_something(trial)]
        if not self._trials:
            return
        self._drives = self._pair_motors_with_encoders()
        """For each motor, the encoder that it moves."""
        self._signs = {self._drives[t.subject.path]: self._agreement(t) for t in self._trials}
        """For each of those encoders, 1 if it counts up as its joint goes forwards. At first the motor is trusted."""
        self._signs |= dict(by_hand.values())
        self._places = {each: each for each in setup.encoders} | {e: place for place, (e, _) in by_hand.items()}
        """For each encoder, the one in whose place it really sits."""
        self._scales: dict[str, float] = {}
        """The reading over the truth, where an IMU on the plant has measured that."""
        self._mountings: dict[str, tuple[Arrangement, float | None]] = {}
        self._judge()

    def _judge(self) -> None:
        self._place_crossed_encoders()
        for imu in self._setup.imus:
            self._consult(imu)
        if not (self._by_hand or self._scales):
            self._place_by_inertia()
        motor_of = {trial.subject.encoder: trial.subject.path for trial in self._trials}
        moves = {encoder: place for encoder, place in self._places.items() if encoder != place}
        moves |= {motor: motor_of.get(self._places[encoder], "") for motor, encoder in self._drives.items()}
        if moves := {part: place for part, place in moves.items() if part != place}:
            self.corrections.swap(moves)
            return
        for trial in self._trials:
            self._judge_motor(trial)
        for imu, (found, delay) in self._mountings.items():
            self.corrections.mount(imu, found.turned, found.is_complete)
            if delay is not None:
                self.corrections.delay(imu, max(delay, 0.0))

    # Which joint moved.

    def _moved_something(self, trial: MotorTrial) -> bool:
        motor, responses = trial.subject.path, self._responses[trial.subject.path]
        if any(response.swing for response in responses.values()):
            return True
        if trial.went_too_far:
            self.corrections.problem(motor, "a joint strayed too far at once; support it, or raise --travel")
        else:
            way_out = "check the motor's power and its brake, and the encoder's coupling, or raise --effort"
            self.corrections.problem(motor, f"no encoder moved; {way_out}")
        return False

    def _swing(self, motor: str, encoder: str) -> float:
        return self._responses[motor][encoder].swing

    def _agreement(self, trial: MotorTrial) -> int:
        return 1 if self._swing(trial.subject.path, self._drives[trial.subject.path]) > 0 else -1

    def _pair_motors_with_encoders(self) -> dict[str, str]:
        """A motor shakes its neighbours too, and may shake one harder than its own joint.

        Like the inverse of the inertia, the swings are a positive definite matrix with its rows and columns scaled. So
        the true pairing is that with the largest product, whatever the scales.
        """
        motors, own = [t.subject.path for t in self._trials], [t.subject.encoder for t in self._trials]
        logs = np.log(np.abs([[self._swing(motor, encoder) for encoder in own] for motor in motors]) + 1e-30)
        rows, columns = linear_sum_assignment(logs, maximize=True)
        if logs[rows, columns].sum() - np.trace(logs) < math.log(_CLEARLY):
            columns = rows
        pairs = {motor: own[column] for motor, column in zip(motors, columns, strict=True)}
        for motor in (motor for motor, encoder in pairs.items() if not self._swing(motor, encoder)):
            pairs[motor] = self._most_swung(motor)
        return pairs

    def _most_swung(self, motor: str) -> str:
        return max(self._setup.encoders, key=lambda encoder: abs(self._swing(motor, encoder)))

    def _place_crossed_encoders(self) -> None:
        """Where a motor moves another's encoder and nothing tells more, the encoders are taken to be crossed."""
        for trial in self._trials:
            encoder = self._drives[trial.subject.path]
            if encoder != trial.subject.encoder and not self._by_hand:
                self._places[encoder] = trial.subject.encoder

    def _joint_at(self, encoder: str) -> str | None:
        """The plant's joint that an encoder reads, as far as is known by now."""
        joint = self._setup.encoders[self._places[encoder]].model.joint
        return joint if joint in self._pose else None

    def _consult(self, imu: str) -> None:
        """Take what an IMU tells of the joints' places, signs and scales, and of its own mounting."""
        moved = [each for each in self._setup.encoders if any(self._swing(motor, each) for motor in self._drives)]
        delays = {e: delay for m, e in self._drives.items() if (delay := self._responses[m][e].delay) is not None}
        usual = float(np.median(list(delays.values()) or [0.0]))
        motion = imu_motion(self._trials, imu, {each: delays.get(each, usual) for each in moved})
        frame = self._setup.imus[imu].model.frame
        spins = {each: float(np.linalg.norm(motion.spins[each])) for each in motion.spins.keys() & self._signs.keys()}
        if self._plant is None or frame is None:
            self.corrections.unplaced_imu(imu, motion.up, {e: 1 / s for e, s in spins.items() if s > _LEAST_SPIN})
            return
        on_plant = ImuOnPlant(self._plant.scene, frame, self._plant.tables.plant.gravity, self._pose)
        joints = {e: (joint, self._signs.get(e, 1)) for e in self._setup.encoders if (joint := self._joint_at(e))}
        expected = {e: float(np.linalg.norm(on_plant.twist(joints[e][0], {})[0])) for e in spins.keys() & joints.keys()}
        # Its turning says nothing if no joint that was tried carries it, or if one that nothing measures does too.
        if not any(expected.values()) or on_plant.carriers - {joint for joint, _ in joints.values()}:
            spins = {}
        scales = {e: expected[e] / spins[e] for e in spins if min(spins[e], expected.get(e, 0.0)) > _LEAST_SPIN / 5}
        motion = motion._replace(spins={each: motion.spins[each] for each in spins})
        readings = {each: value / scales.get(each, 1.0) for each, value in self._readings().items()}
        settled = {encoder for encoder, _ in self._by_hand.values()} | self._scales.keys()
        found, is_tie = on_plant.best(motion, joints, readings, self._signs.keys() - settled)
        if found is None:
            self.corrections.note(imu, "saw nothing by which to tell its mounting")
            return
        if found.misfit > MOST_MISFIT:
            way_out = "check the encoders' offsets and the IMU's frame, and put unhomed joints where the plant starts"
            self.corrections.problem(imu, f"no mounting fits what it saw; {way_out}")
            self._scales |= scales
            return
        if is_tie:
            text = "fits another wiring as well, such as a reversed joint; run again, and turn the joints by hand"
            self.corrections.problem(imu, text)
        place_of = {joint: self._places[encoder] for encoder, (joint, _) in joints.items()}
        for encoder in spins.keys() & joints.keys():
            joint, self._signs[encoder] = found.joints[encoder]
            self._places[encoder] = place_of[joint] if joint != joints[encoder][0] else self._places[encoder]
        self._scales |= scales
        self._mountings[imu] = found, motion.delay if scales and delays else None

    def _readings(self) -> dict[str, float]:
        """The encoders' mean readings, of those whose zeros do not wait for homing."""
        unhomed = {each.gated.encoder.path for each in self._setup.subjects if each.gated.homing and each.gated.encoder}
        known = [each for each in self._setup.encoders if each not in unhomed]
        return {each: float(np.concatenate([t.positions[each] for t in self._trials]).mean()) for each in known}

    def _strengths(self, places: Mapping[str, str]) -> dict[str, float]:
        """For each motor with a known effort, its joint's acceleration over that of the plant's."""
        plant = self._plant.plant if self._plant else None
        encoders = {self._setup.encoders[places[each]].model.joint: each for each in self._setup.encoders}
        if plant is None or not len(plant.joint_names) == plant.nq == plant.nv or {*plant.joint_names} - {*encoders}:
            return {}
        order, readings = [encoders[joint] for joint in plant.joint_names], self._readings()
        to_truth = np.array([self._signs.get(each, 1) / self._scales.get(each, 1.0) for each in order])
        starts = [self._pose[joint] for joint in plant.joint_names]
        q = [readings[e] * k if e in readings else start for e, k, start in zip(order, to_truth, starts, strict=True)]
        inertia = plant.mass_matrix(q)
        strengths = {}
        for subject in (trial.subject for trial in self._trials):
            encoder, responses = self._drives[subject.path], self._responses[subject.path]
            if subject.effort_per_command and encoder in order and (gain := responses[encoder].gain):
                free = [k for k, each in enumerate(order) if responses[each].swing]  # friction held the others
                own = free.index(order.index(encoder))
                expected = np.linalg.inv(inertia[np.ix_(free, free)])[own, own] * subject.effort_per_command
                strengths[subject.path] = abs(gain) / self._scales.get(encoder, 1.0) / expected
        return strengths

    def _place_by_inertia(self) -> None:
        """Two joints that both answer unlike the plant's, and like each other's, have changed places."""

        def is_right(strength: float) -> bool:
            return 1 / _CLEARLY < strength < _CLEARLY

        wrong = [motor for motor, strength in self._strengths(self._places).items() if not is_right(strength)]
        for pair in itertools.combinations(wrong, 2):
            a, b = (self._drives[motor] for motor in pair)
            swapped = self._places | {a: self._places[b], b: self._places[a]}
            if all(is_right(self._strengths(swapped).get(motor, 0.0)) for motor in pair):
                self._places = swapped
                return

    # One motor and its encoder.

    def _judge_motor(self, trial: MotorTrial) -> None:
        subject, corrections = trial.subject, self.corrections
        encoder, response = subject.encoder, self._responses[subject.path][subject.encoder]
        untried = {each.encoder for each in self._setup.subjects if not each.skipped} - {*self._drives.values()}
        other = self._most_swung(subject.path)
        if other in untried and encoder not in {*self._scales, *self._by_hand}:
            corrections.problem(subject.path, f"moves {other} most, which may be a swap; try both motors together")
            return
        corrections.note(subject.path, f"moves {encoder}, as it should")
        if trial.went_too_far:
            corrections.note(subject.path, "a joint strayed too far, so the trial was cut short")
        corrections.signs(subject, self._signs[encoder], self._agreement(trial))
        witnessed = {*self._scales, *(each for each, _ in self._by_hand.values())}
        if ("encoder", encoder.partition(".")[2], "direction") in corrections.keys and encoder not in witnessed:
            corrections.note(
                encoder,
                f"that is a guess: if it is {subject.path} that is reversed, the joint and its limits are now "
                "mirrored; to be sure, run again without --yes, and move the joint by hand",
            )

        scale, follows = self._scales.get(encoder), None
        if subject.gated.model.mode in ("position", "velocity") and subject.gated.drives_encoder != encoder:
            follows = following(trial, encoder, response.delay or 0.0)
        strength = self._strengths(self._places).get(subject.path)
        corrections.scales(subject, scale, follows and abs(follows), has_strength=strength is not None)
        if strength is not None:
            corrections.strength(subject, strength, _CLEARLY, scale_is_known=scale is not None)
        if not 1 / _CLEARLY < (rate := velocity_scale(trial, encoder)) < _CLEARLY:
            corrections.problem(encoder, f"its velocity is {rate:.2g} times the rate of its position; check the device")
        if response.delay is None and subject.gated.model.mode in ("position", "velocity"):
            corrections.note(encoder, "its delay is hidden by the drive's loop or its limits; effort mode may show it")
        elif response.delay is None:
            corrections.note(
                encoder, "its delay is lost in friction or in coarse counts; a larger --travel may show it"
            )
        else:
            corrections.delay(encoder, response.delay)
        if response.delay is None and trial.round_trip_s:
            took = f"its link's round trip is about {1e3 * trial.round_trip_s:.2g} ms"
            corrections.note(encoder, f"{took}; the drive and the ticks add to that, so no delay is written")
