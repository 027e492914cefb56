"""A run's tuning: the values and encoders' zeros that have changed, whether they are saved, and the saving of them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from rtsim.params.errors import ConfigError, Place
from rtsim.params.text import show
from rtsim.propagator.machine import Machine
from rtsim.rig import Rig
from rtsim.rig.tuned_file import TunedFile, tuned_file
from rtsim.service.control.parameters import ParameterMirror
from rtsim.service.control.protocol import INVALID, Refused
from rtsim.service.control.request import Request
from rtsim.support.files import replacing
from rtsim.telemetry.rows import Rows

_MOST_LISTED = 10


class _Saving(NamedTuple):
    """A `save` that has not been answered."""

    request: Request
    path: Path
    values: dict[str, list[float]]
    outcome: Future[TunedFile]


class Tuning:
    """The keeper of one run's tuning. A thread writes the file, so that a slow disk does not hold the supervisor up."""

    def __init__(self, rig: Rig, parameters: ParameterMirror) -> None:
        self._rig, self._parameters = rig, parameters
        self._saved: dict[str, list[float]] = {}
        self._zeros: dict[str, float] = {}
        """By the path of each encoder whose zero may have moved."""
        self._zeroed_at = 0
        self._written: dict[Path, bytes] = {}
        """The files that this run has saved. Only those may be replaced, and only while nobody has edited them."""
        self._saving: _Saving | None = None

    def zeroed(self, encoder: str, zero: float, tick: int) -> None:
        """A command has given an encoder this zero, from that tick on."""
        self._zeros[encoder], self._zeroed_at = zero, tick

    def take_rows(self, drained: list[Rows]) -> None:
        """Follow the zeros that the rig moves by itself. Those are signals."""
        if drained and drained[-1].ticks[-1] >= self._zeroed_at:
            for encoder, zero in self._rig.assembly.guard.zeros.items():
                if zero.setup.moves_itself:
                    self._zeros[encoder] = float(drained[-1].values[-1, self._rig.program.signals[zero.path].column])

    def _moved_zeros(self) -> dict[str, float]:
        zeros = self._rig.assembly.guard.zeros
        return {encoder: value for encoder, value in self._zeros.items() if value != zeros[encoder].setup.initial}

    def _changes(self) -> dict[str, list[float]]:
        """The numbers of all that differs from the start. A zero goes by the key that holds it in a file."""
        changes = {name: self._parameters.numbers(name) for name in self._parameters.changed()}
        for encoder, value in self._moved_zeros().items():
            key, number = self._rig.assembly.guard.zeros[encoder].key_for(value)
            changes[f"{encoder}.{key}"] = [number]
        return changes

    def save(self, request: Request, path: Path) -> None:
        """Begin to write the file. `answer` replies once that is done."""
        if self._saving:
            raise Refused("save refused: another save is under way; try again")
        typed, values = self._parameters.changed(), self._changes()
        worker = ThreadPoolExecutor(1, "rtsim save")
        outcome = worker.submit(self._write, path, self._parameters.copy(), typed, self._moved_zeros())
        worker.shutdown(wait=False)
        self._saving = _Saving(request, path, values, outcome)

    def _write(self, path: Path, machine: Machine, typed: Mapping[str, Any], zeros: Mapping[str, float]) -> TunedFile:
        place = Place(str(path))
        try:
            is_own = path.is_file() and path in self._written and path.read_bytes() == self._written[path]
            if os.path.lexists(path) and not is_own:
                raise ConfigError("exists, and save replaces only what this run has saved; choose another name", place)
            tuned = tuned_file(self._rig, machine, typed, path.parent, zeros)
            data = tuned.text.encode()
            with replacing(path) as draft, draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise ConfigError(f"cannot be written ({error.strerror}); choose another place", place) from None
        self._written[path] = data
        return tuned

    def answer(self, *, wait: bool = False) -> None:
        """Answer the `save` that is under way, if it is done. With `wait`, wait until it is."""
        saving = self._saving
        if saving is None or not (wait or saving.outcome.done()):
            return
        self._saving = None
        error = saving.outcome.exception()
        if isinstance(error, ConfigError):
            saving.request.refuse(str(error), INVALID)
        elif error:
            saving.request.refuse(f"the request failed: {error!r}")
        else:
            tuned = saving.outcome.result()
            self._saved = {name: value for name, value in saving.values.items() if name not in tuned.left_out}
            saving.request.warnings += tuned.warnings
            saving.request.reply(path=str(saving.path), saved=list(self._saved))

    def describe_loss(self) -> str | None:
        """For the end of the run: a sentence that gives the values which were set and are in no saved file."""
        self.answer(wait=True)
        lost = []
        zeros = self._rig.assembly.guard.zeros.items()
        found_again = [f"{path}.{zero.key_for(0.0)[0]}" for path, zero in zeros if zero.is_homed_in_each_run]
        for name, numbers in self._changes().items():
            if numbers != self._saved.get(name) and name not in found_again:
                lost.append(f"{name}={show(numbers[0] if len(numbers) == 1 else numbers)}")
        if not lost:
            return None
        more = f" and {len(lost) - _MOST_LISTED} more" if len(lost) > _MOST_LISTED else ""
        listed = ", ".join(lost[:_MOST_LISTED])
        return f"unsaved tuning ends with this run: {listed}{more}; `rtsim ctl save` keeps a run's tuning"
