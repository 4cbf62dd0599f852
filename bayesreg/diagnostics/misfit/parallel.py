"""Whether a predictor has one effect at all cutpoints: proportional odds, under the logit link.

It is the score test of a slope for each cutpoint, against the expected information.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.diagnostics.misfit.variables import Variable, indicators
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA
from bayesreg.numerics.orthonormal import scaled_whitening, whitening

# A cutpoint's own effect matters if it typically differs by this many logits from the shared one.
LARGE = 0.1
# Scores of rarer outcomes are far from normal, so such levels are merged with a neighbour.
_FEWEST = 10
_MOST_CUTS = 6
_MOST_COLUMNS = 12
_IN_LOGITS = {"logit": 1.0, "probit": 1.7, "cloglog": 1.4}


# Columns, and patterns over the cutpoints. Each column times each pattern is a direction.
type Directions = tuple[np.ndarray, np.ndarray]


def _testable_cutpoints(y: np.ndarray, count: int) -> np.ndarray:
    """Choose the cutpoints of an ordinal ``y`` to test, so that enough rows lie between them."""
    kept = list[int]()
    last = 0
    least = max(_FEWEST, len(y) // (3 * _MOST_CUTS))
    for k, below in enumerate(np.cumsum(np.bincount(y, minlength=count + 1))[:-1]):
        if min(below - last, len(y) - below) >= least:
            kept = [*kept, k]
            last = below
    return np.array(kept, dtype=int)


def _columns(x: Variable) -> np.ndarray:
    """The columns that stand for a predictor: its ranks, or indicators of its larger levels.

    Ranks keep a far-out value from deciding, and a small level is left with the largest.
    """
    if not x.levels:
        return x.polynomials(1)
    counts = np.bincount(x.values)
    own = [k for k in np.argsort(-counts)[1 : _MOST_COLUMNS + 1] if counts[k] >= 2 * _FEWEST]
    return indicators(x.values, own)


class _Scores:
    """Each row's score in some cutpoints, and its tridiagonal information.

    ``ends`` are the cutpoints less eta, as draws by rows by cutpoints. The score is the mean over
    the draws, and the information is that of the first.
    """

    def __init__(self, link: str, y: np.ndarray, ends: np.ndarray) -> None:
        """Compute each row's score and expected information for the cutpoints of an ordinal y."""
        density = links.slope(link, ends)
        count = ends.shape[-1]
        p = np.diff(links.inverse(link, ends), prepend=0, append=1).clip(1e-12)
        self.score = -(density * np.diff(indicators(y, range(count + 1)) / p)).mean(axis=0)
        density = density[0]
        p = p[0]
        self.information = np.zeros((len(y), count, count))
        k = np.arange(count)
        self.information[:, k, k] = density**2 * (1 / p[:, :-1] + 1 / p[:, 1:])
        beside = -density[:, 1:] * density[:, :-1] / p[:, 1:-1]
        self.information[:, k[1:], k[:-1]] = self.information[:, k[:-1], k[1:]] = beside

    def gram(self, a: Directions, b: Directions) -> np.ndarray:
        """The Fisher information between two sets of effects on an ordinal model's cutpoints.

        Each set is (design columns, patterns over the cutpoints), with an effect for each pair.
        """
        weights = a[1].T @ self.information @ b[1]
        blocks = [[(a[0].T * w) @ b[0] for w in row] for row in weights.transpose(1, 2, 0)]
        return np.block(blocks)

    def gradient(self, a: Directions) -> np.ndarray:
        """The log-likelihood's gradient in a set of effects on an ordinal model's cutpoints.

        ``a`` is (design columns, patterns over the cutpoints), with an effect for each pair.
        """
        return ((self.score @ a[1]).T @ a[0]).ravel()


def check(noise: Noise, predictors: list[Variable]) -> list[Finding]:
    """Test proportional odds for each predictor of the fixed part, the clearest misfit first."""
    model = noise.model
    family = noise.model.family
    y = model.rows.response.astype(int)
    if len(kept := _testable_cutpoints(y, len(family.cuts))) < 2:
        return []
    tested = {x: c for x in predictors if x.role == "fixed" and (c := _columns(x)).shape[1]}
    count = len(kept)
    values = noise.values
    ends = np.array([values[family.cuts[k]] - values[ETA] for k in kept]).T
    # Without group effects, one draw is as good as another once what was fitted is projected out.
    ends = ends if len(model.effects) else ends.mean(axis=0, keepdims=True)
    at = _Scores(family.link, np.searchsorted(kept, y), ends)
    same = np.ones((count, 1))
    apart = np.linalg.svd(same)[0][:, 1:] * np.sqrt(count)
    findings = []
    for x, columns in tested.items():
        columns = columns - columns.mean(axis=0)
        columns = columns @ whitening(columns.T @ columns / len(y))
        fitted = [(np.ones((len(y), 1)), np.eye(count)), (np.hstack([model.dense, columns]), same)]
        own = columns, apart
        turn = scaled_whitening(np.block([[at.gram(a, b) for b in fitted] for a in fitted]))
        shared = np.hstack([at.gram(own, b) for b in fitted]) @ turn
        absorbed = shared @ (np.concatenate([*map(at.gradient, fitted)]) @ turn)
        root = whitening(at.gram(own, own) - shared @ shared.T, 1e-9)
        z = (at.gradient(own) - absorbed) @ root
        if not (df := len(z)):
            continue
        difference = np.linalg.norm(root @ z) * np.sqrt(max(1 - df / (z @ z + 1e-300), 0))
        words = (
            f"The effect of {x.name} is not the same at every cutpoint: it typically differs from "
            f"the shared one by {difference:.2f} on the {family.link} scale."
        )
        large = difference * _IN_LOGITS[family.link] >= LARGE
        p_value = special.chdtrc(df, z @ z)
        findings.append(
            Finding("proportional odds", x.name, difference, p_value, large, words, len(tested))
        )
    return sorted(findings, key=lambda finding: finding.p_value)
