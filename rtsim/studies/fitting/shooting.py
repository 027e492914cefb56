"""The least-squares problem: many short shots of the twin, each from a start of its own.

The starts are unknown too, since a log from real parts has no true state. SciPy moves only the keys. For each of its
trials every shot finds its own best start, and the Jacobian leaves out what a change of start can do (variable
projection). So the problem grows only linearly with the log, and the uncertainties allow for the starts.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rtsim.native.record import Floats
from rtsim.params.errors import require
from rtsim.studies.fitting.channels import MatchedSignal, delays_of
from rtsim.studies.fitting.keys import KeyVector, Variables
from rtsim.studies.fitting.sources import FitSource
from rtsim.studies.fitting.starts import StartGuesser
from rtsim.studies.fitting.stretches import Stretch
from rtsim.studies.fitting.twin import FittedTwin

DIVERGED = 1e6
"""In SI, the error of every sample in a shot that diverged, and the most that any has."""
_STEP = 1e-5
"""Of a finite difference, as a share of the value. It is far above rounding, and far below any curvature."""
_START_STEPS, _TRIAL_STEPS = 8, 3
"""The most steps towards a start: from a guess, and from that of the optimiser's last values."""
_DAMPINGS = (0.0, 0.01, 0.1, 0.5)
"""Levenberg's, tried in turn. The speed of a joint that sticks has almost no effect, until a step makes it slip."""
_SETTLED = 1e-4
"""A start is found once a step would gain less than this share of its shot's cost."""
_POOR = 1.5
"""The mean square of a shot's weighted errors, above which it fits worse than the others."""
_OUTLIER = 3.0
"""A sample that is further off than this many standard deviations counts for less."""
_LEASH = 5.0
"""A weak pull towards the rig's values, which is one standard deviation at this many times a key's size."""
_RIDGE = 1e-3
"""A pull towards a pass's first values, against the data's. It holds still what the data cannot tell apart."""
_MOST_TRIALS = 25

Delays = Mapping[FitSource, Mapping[str, float]]


class Shot:
    """A run of the twin over some ticks of a stretch, with the samples that it should reproduce."""

    def __init__(self, problem: Shooting, stretch: Stretch, ticks: range, delays: Mapping[str, float]) -> None:
        self.stretch, self._twin, self._matched = stretch, problem.twin, problem.matched
        step_s = problem.twin.step_s
        start, end = ticks.start * step_s, (ticks.stop - 1) * step_s
        self.time, self.played = stretch.time + start, stretch.played[ticks.start : ticks.stop]
        self.samples = [
            stretch.samples[each.name].between(start + step_s + delays[each.name], end + delays[each.name], start)
            for each in problem.matched
        ]
        self.column_of = np.concatenate(
            [
                np.tile(np.arange(each.columns.start, each.columns.stop), len(samples.time))
                for each, samples in zip(problem.matched, self.samples, strict=True)
            ]
        )
        """For each of its errors, which element of the matched signals it is of."""
        self._whole_start, doubt = problem.guesser.guess(stretch, ticks.start, delays)
        self._unknown = doubt > 0
        """Which of the twin's states are searched for. A shot's `state` has only these."""
        self.guess, self._doubt = self._whole_start[self._unknown], doubt[self._unknown]
        self.state, self.weights = self.guess, np.ones(len(self.column_of))

    def _run(self, state: Floats, played: Floats) -> Floats | None:
        self._whole_start[self._unknown] = state
        return self._twin.run(self.time, self._whole_start, played)

    def errors(self, state: Floats, delays: Delays) -> Floats:
        """The twin less the log, for each sample of each signal in turn."""
        rows = self._run(state, self.played)
        if rows is None:
            return np.full(len(self.column_of), DIVERGED)
        errors, own = [], delays[self.stretch.source]
        for each, samples in zip(self._matched, self.samples, strict=True):
            # The twin is interpolated, and past its ends extrapolated, so that a delay changes it smoothly.
            ticks = (samples.time - own[each.name]) / self._twin.step_s
            before, values = np.clip(ticks.astype(np.int64), 0, len(rows) - 2), rows[:, each.columns]
            twin = values[before] + (ticks - before)[:, None] * (values[before + 1] - values[before])
            errors.append(each.difference(twin, samples.values).ravel())
        return np.fmax(np.fmin(np.concatenate(errors), DIVERGED), -DIVERGED)

    def residuals(self, state: Floats, delays: Delays) -> Floats:
        """The weighted errors, and then the start's distance from its guess."""
        return np.concatenate([self.errors(state, delays) * self.weights, (state - self.guess) / self._doubt])

    def start_slopes(self, state: Floats, residuals: Floats, delays: Delays) -> Floats:
        """The residuals' derivative by the start."""
        slopes, steps = np.empty((len(residuals), len(state))), 0.01 * _STEP * self._doubt
        for index, change in enumerate(np.diag(steps)):
            slopes[:, index] = (self.residuals(state + change, delays) - residuals) / steps[index]
        return slopes

    def settle(self, state: Floats, delays: Delays, slopes: Floats | None = None) -> tuple[Floats, Floats]:
        """The best start near `state`, and its residuals, by damped steps. Old `slopes` serve while they work."""
        residuals, is_fresh = self.residuals(state, delays), False
        for _ in range(_START_STEPS if slopes is None else _TRIAL_STEPS):
            if slopes is None:
                slopes, is_fresh = self.start_slopes(state, residuals, delays), True
            left, gains, right = np.linalg.svd(slopes * self._doubt, full_matrices=False)
            along, cost = left.T @ residuals, residuals @ residuals
            if along @ along <= _SETTLED * cost:
                break
            gain = 0.0
            for damping in _DAMPINGS:
                step = -self._doubt * (right.T @ (along * gains / (gains**2 + (damping * gains[0]) ** 2)))
                trial = self.residuals(state + step, delays)
                if (gain := float(cost - trial @ trial)) > 0:
                    state, residuals = state + step, trial
                    break
            if gain <= _SETTLED * cost and is_fresh:
                break
            slopes, is_fresh = slopes if gain > 0.5 * (along @ along) else None, False
        return state, residuals

    def find_start(self, delays: Delays) -> None:
        """Move `state` to the best start. If that fits poorly, it may be a false minimum, so try from the guess too.

        The second try fits the first samples first, since a poor start leads an unstable plant far from the later ones.
        """
        self.state, residuals = self.settle(self.state, delays)
        if residuals @ residuals <= _POOR * len(residuals):
            return
        state, weights = self.guess, self.weights
        times = np.concatenate([np.repeat(samples.time, samples.values.shape[1]) for samples in self.samples])
        for share in (0.25, 0.5, 1.0):
            self.weights = weights * (times <= np.quantile(times, share))
            state, others = self.settle(state, delays)
        if others @ others < residuals @ residuals:
            self.state = state

    def growth_rate(self, ticks: int) -> float:
        """How fast, in 1/s, the fastest-growing error of the start grows over its first ticks."""
        steps, ends = 0.01 * _STEP * self._doubt, []
        for change in (0.0, *np.diag(steps)):
            if self._run(self.state + change, self.played[:ticks]) is None:
                return 0.0
            ends.append(self._twin.final_state[self._unknown])
        growth = np.abs(np.linalg.eigvals((np.array(ends[1:]) - ends[0]).T / steps)).max(initial=1.0)
        return float(np.log(growth) / (min(ticks, len(self.played)) * self._twin.step_s))


class Shooting:
    """The twin, the keys and the signals of a fit, and the passes of the optimiser over them."""

    def __init__(
        self,
        twin: FittedTwin,
        keys: KeyVector,
        matched: Sequence[MatchedSignal],
        guesser: StartGuesser,
        sources: Sequence[FitSource],
    ) -> None:
        self.twin, self.keys, self.matched, self.guesser, self._sources = twin, keys, matched, guesser, sources

    def use(self, numbers: Floats) -> Delays:
        """Give the twin these values. Returns the delays with which to read it."""
        self.twin.set(self.keys.wholes(numbers))
        return {source: delays_of(self.matched, self.keys, numbers, source) for source in self._sources}

    def shots(self, stretches: Sequence[Stretch], length_s: float, numbers: Floats) -> list[Shot]:
        """The stretches, each divided into shots of about this length."""
        delays, shots = self.use(numbers), []
        for stretch in stretches:
            ticks = len(stretch.played)
            count = max(1, min(round(ticks * self.twin.step_s / length_s), ticks // 8))
            for start, end in itertools.pairwise(np.linspace(0, ticks, count + 1).astype(int)):
                shots.append(Shot(self, stretch, range(start, end), delays[stretch.source]))
        return [shot for shot in shots if len(shot.column_of) > len(shot.state)]

    def delay_change(self, old: Floats, new: Floats) -> float:
        """The most that any signal's delay differs between two sets of values."""
        pairs = ([delays_of(self.matched, self.keys, x, source) for x in (old, new)] for source in self._sources)
        return max(abs(before[name] - after[name]) for before, after in pairs for name in before)

    def settle(self, shots: Sequence[Shot], numbers: Floats) -> list[Floats]:
        """Find each shot's start for these values, and return its errors."""
        delays = self.use(numbers)
        for shot in shots:
            shot.find_start(delays)
        return [shot.errors(shot.state, delays) for shot in shots]

    def scatter(self, shots: Sequence[Shot], errors: Sequence[Floats]) -> Floats:
        """For each element of the matched signals, the standard deviation of its errors, outliers aside."""
        columns, sizes = np.concatenate([shot.column_of for shot in shots]), np.abs(np.concatenate(errors))
        logged = np.concatenate([samples.values.ravel() for shot in shots for samples in shot.samples])
        units = np.array([each.signal.unit for each in self.matched for _ in range(each.signal.size)])
        scatter = np.zeros(len(units))
        for column in np.unique(columns):
            levels = np.unique(logged[columns == column])
            # An exact match is no better than the signal's resolution, or than the finite differences.
            least = max(np.diff(levels).min() / 12**0.5, 1e-7 * np.ptp(levels)) if len(levels) > 2 else 0.0
            scatter[column] = max(np.quantile(sizes[columns == column], 0.9) / 1.645, least)  # as of a normal law
        # A signal that stands still is matched exactly by any twin, and must not outweigh its like.
        return np.array(
            [max(own, 0.01 * scatter[units == unit].max(), 1e-12) for own, unit in zip(scatter, units, strict=True)]
        )

    def weigh(self, shots: Sequence[Shot], scatter: Floats, errors: Sequence[Floats] | None = None) -> None:
        """Weigh each sample by its signal's scatter. Given the errors, an outlier counts for less."""
        for index, shot in enumerate(shots):
            shot.weights = 1 / np.maximum(scatter[shot.column_of], np.abs(errors[index]) / _OUTLIER if errors else 0.0)


class OptimiserPass:
    """One run of SciPy's least squares, over shots whose samples and weights stay as they are."""

    def __init__(
        self, problem: Shooting, shots: Sequence[Shot], numbers: Floats, tell: Callable[[str], object], name: str
    ) -> None:
        self._problem, self._shots, self._tell, self._name = problem, shots, tell, name
        self._steps, self._first_cost = 0, 0.0
        self._variables, self._first = Variables(problem.keys, numbers), numbers
        self._leash = 1 / (_LEASH * problem.keys.sizes(numbers))
        self._ridge = np.zeros(len(numbers))
        self._trial: list[Floats] = [shot.state for shot in shots]
        self._start_slopes: list[Floats | None] = [None] * len(shots)
        self._start_changes = [np.zeros((len(shot.state), len(numbers))) for shot in shots]
        self.numbers = numbers
        """The best values so far. What follows is for these."""
        self.residuals: list[Floats] = []
        self.slopes: list[Floats] = []
        """For each shot, the derivative of its samples' residuals by the keys, once its start has followed them."""
        self.direct_slopes = np.zeros(len(numbers))
        """The length of each column of those, had the starts stayed."""

    def run(self, tolerance: float) -> bool:
        """Go on until a step gains less than this share of the cost. Returns False if that took too many trials."""
        optimize, variables = require("scipy.optimize", "fit", "fitting"), self._variables
        result = optimize.least_squares(
            self._residuals,
            variables.start,
            self._jacobian,
            variables.bounds,
            ftol=tolerance,
            xtol=1e-7,
            gtol=None,
            max_nfev=_MOST_TRIALS,
        )
        return bool(result.success)

    def _residuals(self, variables: Floats) -> Floats:
        numbers = self._variables.numbers(variables)
        delays, residuals, self._trial = self._problem.use(numbers), [], []
        for shot, slopes, changes in zip(self._shots, self._start_slopes, self._start_changes, strict=True):
            state, own = shot.settle(shot.state + changes @ (numbers - self.numbers), delays, slopes)
            self._trial.append(state)
            residuals.append(own)
        pulls = [self._leash * (numbers - self._problem.keys.start), self._ridge * (numbers - self._first)]
        return np.concatenate([*residuals, *pulls])

    def _jacobian(self, variables: Floats) -> Floats:
        """SciPy calls this at each trial that it accepts, just after `_residuals`."""
        keys, shots = self._problem.keys, self._shots
        self.numbers = numbers = self._variables.numbers(variables)
        delays, residuals = self._problem.use(numbers), []
        for index, (shot, state) in enumerate(zip(shots, self._trial, strict=True)):
            shot.state = state
            residuals.append(shot.residuals(state, delays))
            self._start_slopes[index] = shot.start_slopes(state, residuals[-1], delays)

        # The keys are the outer loop, so that one which is compiled in is compiled once for all the shots.
        slopes = [np.empty((len(own), len(numbers))) for own in residuals]
        steps = _STEP * np.maximum(np.abs(numbers), 0.01 * keys.sizes(numbers))
        steps[numbers + steps > keys.upper] *= -1
        for column, change in enumerate(np.diag(steps)):
            delays = self._problem.use(numbers + change)
            for shot, own, before in zip(shots, slopes, residuals, strict=True):
                own[:, column] = (shot.residuals(shot.state, delays) - before) / steps[column]
        self.direct_slopes = np.sqrt(sum((own**2).sum(axis=0) for own in slopes))

        for index, (own, by_start) in enumerate(zip(slopes, self._start_slopes, strict=True)):
            assert by_start is not None
            self._start_changes[index] = -np.linalg.pinv(by_start) @ own
            own += by_start @ self._start_changes[index]
        self.slopes = [own[: len(shot.column_of)] for shot, own in zip(shots, slopes, strict=True)]
        self.residuals = [own[: len(shot.column_of)] for shot, own in zip(shots, residuals, strict=True)]
        if not self._ridge.any():
            self._ridge = _RIDGE * np.sqrt(sum((own**2).sum(axis=0) for own in slopes))
        cost = float(sum(own @ own for own in self.residuals))
        self._steps, self._first_cost = self._steps + 1, self._first_cost or cost or 1.0
        self._tell(
            f"{self._name}, step {self._steps}: the error is {(cost / self._first_cost) ** 0.5:.1%} of its first"
        )
        by_numbers = np.vstack([*slopes, np.diag(self._leash), np.diag(self._ridge)])
        return np.asarray(by_numbers @ self._variables.slopes(variables))
