"""Modes of a posterior without a hierarchy, by Newton's method.

The likelihood's curvature is analytic. The prior's comes from central differences of its exact
gradient in whitened coordinates, which is exact for a Gaussian and good to about 1e-8 otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from bayesreg.base.progress import stage
from bayesreg.inference.modes import leverage, starts
from bayesreg.inference.modes.starts import Start, first_guess
from bayesreg.model import likelihood
from bayesreg.model.density import Density
from bayesreg.model.priors.block import Kinks
from bayesreg.model.spec import Spec
from bayesreg.numerics import newton

_STEP = 1e-4
# A search of more rows than this runs on a sample of them first.
_MANY_ROWS = 20_000
_ROUNDS = 20
# A column with fewer nonzero values than this in a sample is not trusted there.
_RARE = 200


def kinks(spec: Spec) -> Kinks | None:
    """The points at which any prior's log density has no derivative; None if there are none."""
    each = [kink for block in spec.blocks if (kink := block.kinks())]
    return Kinks(*map(np.concatenate, zip(*each, strict=True))) if each else None


def objective(
    spec: Spec, density: Density, curvature: Callable[..., likelihood.Curvature] | None = None
) -> Callable[[np.ndarray, np.ndarray], newton.Local]:
    """The log density with its gradient and curvature, as Newton's method calls it.

    The Jacobian is included as ``density.factors`` say. ``curvature`` takes the place of the
    likelihood's own.
    """
    corners = kinks(spec)

    def local(u: np.ndarray, basis: np.ndarray) -> newton.Local:
        """The log posterior at ``u``, with its gradient and curvature along ``basis``."""
        theta = density.theta(u)[0]
        slope = density.jacobian(u)
        along = slope @ basis
        data = (curvature or spec.curvature)(theta, along)
        steps = _STEP * basis.T
        prior = density.linearised(data.gradient)(np.vstack([u, u + steps, u - steps]))
        gradient = prior.gradient @ basis
        nonsmooth = None
        if corners:
            distance = prior.theta[:, corners.indices] - corners.at
            slopes = np.where(distance > 0, corners.right, -corners.left) * (distance != 0)
            gradient += slopes @ along[corners.indices]
            nonsmooth = newton.PiecewiseLinear(
                distance[0], along[corners.indices], corners.left, corners.right
            )
        change = (gradient[1 : len(steps) + 1] - gradient[len(steps) + 1 :]) / (2 * _STEP)
        return newton.Local(
            prior.logp[0] + data.value, gradient[0], data.information - change, nonsmooth
        )

    return local


def start(density: Density, guess: likelihood.Guess) -> tuple[np.ndarray, np.ndarray]:
    """A guess at theta and its root covariance, mapped to the coordinates ``u``."""
    u = density.unconstrain(guess.theta)[0]
    slope = density.jacobian(u)
    basis = np.linalg.solve(slope, guess.basis)
    # Next to a bound, a step of one sd in theta would be a huge one in u.
    bounded = density.bounded(u, slope)
    basis[bounded] /= np.maximum(1, np.linalg.norm(basis[bounded], axis=1))[:, None]
    return u, basis


def climb(spec: Spec, density: Density, tolerance: float, guess: likelihood.Guess) -> newton.Mode:
    """The one mode that Newton's method reaches from ``guess``."""
    return newton.maximise(objective(spec, density), *start(density, guess), tolerance=tolerance)


def warm_start(spec: Spec, density: Density) -> likelihood.Guess:
    """With many rows, the mode for a sample of them, from which few passes are needed."""
    guess = first_guess(spec)
    moments = spec.moments
    if spec.sufficient or not (spec.needs_passes or moments.rows > 2 * _MANY_ROWS):
        return guess
    rows = spec.source.sample_rows()
    if not spec.needs_passes:
        rows = rows.take(
            np.sort(np.random.default_rng(0).choice(len(rows), _MANY_ROWS // 2, False))
        )
    # A ridge holds each rare level near the first guess, within a large effect on the link scale.
    rare = (np.count_nonzero(rows.x, axis=0) < _RARE) & (len(rows) < moments.rows)
    precision = np.zeros(len(guess.theta))
    large = 2.5 * spec.scales.spread
    precision[: len(rare)] = rare * ((moments.high - moments.low)[:-1] / large) ** 2

    def penalised(theta: np.ndarray, basis: np.ndarray) -> likelihood.Curvature:
        """The sample's log-likelihood and derivatives, with a ridge on the rare columns."""
        data = likelihood.row_curvature(spec.family, spec.layout, rows, theta, basis)
        restoring = precision * (guess.theta - theta)
        return likelihood.Curvature(
            data.value - restoring @ (guess.theta - theta) / 2,
            data.gradient + restoring,
            data.information + (basis.T * precision) @ basis,
        )

    on_sample = objective(spec, density, penalised)
    mode = newton.maximise(on_sample, *start(density, guess), tolerance=0.1, iterations=50)
    if not (mode.converged and mode.definite):
        return guess
    shrink = np.sqrt(rows.counts.sum() / moments.n)
    basis = density.jacobian(mode.point) @ mode.basis * shrink
    return likelihood.Guess(density.theta(mode.point)[0], basis)


def _log_mass(mode: newton.Mode) -> float:
    """Laplace's estimate of the log mass around a mode, up to a constant."""
    return mode.value + float(np.linalg.slogdet(mode.basis)[1])


class _Search:
    """Climbs from one start after another, and keeps each mode once."""

    def __init__(self, spec: Spec, density: Density, tolerance: float, *known: newton.Mode) -> None:
        """Set up a search for posterior modes, with any that are ``known`` already."""
        self.spec = spec
        self.density = density
        self.tolerance = tolerance
        self.local = objective(spec, density)
        self.rough = first_guess(spec)
        self.modes: list[newton.Mode] = []
        self._inverses: list[np.ndarray] = []
        for mode in known:
            self._keep(mode)

    def _known(self, u: np.ndarray) -> bool:
        """Whether ``u`` is within 0.25 sd of a known mode, so that a climb would end there."""
        pairs = zip(self._inverses, self.modes, strict=True)
        return any(np.linalg.norm(inverse @ (u - mode.point)) < 0.25 for inverse, mode in pairs)

    def _keep(self, mode: newton.Mode) -> None:
        """Record a mode, unless it is unconverged, known already, a saddle or a pole."""
        if not mode.converged or self._known(mode.point):
            return
        if self.modes and not (mode.definite or mode.on_kink.any()):
            return
        # Noise that has shrunk to the rounding of a few rows marks a pole, not a mode.
        width = self.spec.layout.width
        theta = self.theta(mode)
        sd = np.linalg.norm((self.density.jacobian(mode.point) @ mode.basis)[:width], axis=1)
        if not self.modes or (sd > 1e-12 * np.abs(theta[:width])).all():
            self.modes.append(mode)
            self._inverses.append(np.linalg.pinv(mode.basis, rtol=0))

    def theta(self, mode: newton.Mode) -> np.ndarray:
        """The parameters at a mode, on their natural, constrained scale."""
        return self.density.theta(mode.point)[0]

    def settle(self, at: Start) -> tuple[np.ndarray, np.ndarray]:
        """Prepare a start for Newton's method, by first optimising only its free parameters.

        Returns the unconstrained point, and a square root of a rough covariance there.
        """
        u, basis = start(self.density, starts.guess_at(self.spec, at.theta, self.rough))
        coef = np.arange(len(u)) < self.spec.layout.width
        free = {"coef": coef, "family": ~coef, None: coef & False}[at.free]
        if free.any() and not free.all():
            part = newton.maximise(self.local, u, basis[:, free], tolerance=0.1, iterations=15)
            u = part.point
            basis[:, free] = part.basis
        return u, basis

    def run(self, each: Iterable[Start]) -> None:
        """Run Newton's method from each start, and record any new mode."""
        for at in each:
            self.climb(*self.settle(at))

    def climb(self, u: np.ndarray, basis: np.ndarray) -> None:
        """Run Newton's method from ``u`` and record the mode; stop early near a known one."""
        self._keep(
            newton.maximise(
                self.local, u, basis, tolerance=self.tolerance, iterations=80, abandon=self._known
            )
        )

    def explore(self) -> None:
        """Try every kind of start, then the neighbours of the best mode while that changes."""
        spec = self.spec
        theta = self.theta(self.modes[0]) if self.modes else self.rough.theta
        if not spec.layout.additive:  # The other kinds of start read constant columns.
            return self.run(Start(point, None) for point in starts.of_terms(spec, theta))
        far = self.settle(Start(starts.prior_centre(spec, theta), "family"))
        self.climb(*far)
        self.run(starts.scales(spec, theta, self.density.theta(far[0])[0]))
        self.run(starts.tilts(spec, theta))
        self.run(Start(fit, "family") for fit in starts.resistant(spec, theta))
        # Without the Jacobian it is the MAP that is sought, so height counts, and not mass.
        merit = _log_mass if self.density.factors[1] else lambda mode: mode.value
        visited: list[newton.Mode] = []
        while self.modes and len(visited) < _ROUNDS:
            best = max(self.modes, key=merit)
            if any(best is mode for mode in visited):
                break
            visited.append(best)
            basis = self.density.jacobian(best.point) @ best.basis
            self.run(starts.neighbours(spec, self.theta(best), basis))


def _from_a_sample(search: _Search, first: newton.Mode) -> None:
    """Search for more modes on a subsample, then refine up to three new ones on all the rows."""
    spec = search.spec
    density = search.density
    small = spec.on_rows(starts.thinned(spec, _MANY_ROWS // 2))
    twin = newton.maximise(objective(small, density), first.point, first.basis, tolerance=1e-3)
    trial = _Search(small, density, 1e-3, twin)
    trial.explore()
    others = [mode for mode in trial.modes if mode is not twin]
    for mode in sorted(others, key=lambda mode: -_log_mass(mode))[:3]:
        search.climb(mode.point, mode.basis)


@stage("Searching for modes")
def find(
    spec: Spec, density: Density, tolerance: float = 1e-14, near: likelihood.Guess | None = None
) -> list[newton.Mode]:
    """The distinct modes found, highest first; a single unconverged one if there is none."""
    first = climb(spec, density, tolerance, near or warm_start(spec, density))
    others = []
    if bulk := leverage.left_out(spec):
        rough = climb(bulk, density, 1e-3, first_guess(bulk))
        again = newton.maximise(objective(spec, density), *rough[:2], tolerance=tolerance)
        first, *others = sorted([first, again], key=lambda mode: (not mode.converged, -mode.value))
    if starts.unimodal(spec):
        return [first]
    if starts.conjugate(spec):
        sigma = density.theta(first.point)[0, -1] if first.converged else np.inf
        # Within about 10% of that sigma, a peak is the mode that was found already.
        every = starts.over_sigma(spec, density.factors[1])
        peaks = [theta for theta in every if not 0.9 < theta[-1] / sigma < 1.1]
        if not peaks:
            return [first]
    search = _Search(spec, density, tolerance, first, *others)
    if starts.conjugate(spec):
        search.run(Start(theta, None) for theta in peaks)
    elif spec.needs_passes or (not spec.sufficient and spec.moments.rows > _MANY_ROWS):
        _from_a_sample(search, first)
    else:
        search.explore()
    return sorted(search.modes, key=lambda mode: -mode.value) or [first]
