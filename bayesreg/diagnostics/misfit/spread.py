"""Whether the size of the residuals changes along a predictor or the fitted mean."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import winsorised
from bayesreg.diagnostics.misfit.variables import Variable, indicators
from bayesreg.numerics.orthonormal import orthonormal

# The sd of the log of the noise sd: two equal groups then differ by a factor of 1.22.
LARGE = 0.1
# A few rows matter too, if their sd is this many times off.
_FAR_OFF = 1.2
_FEWEST_ROWS, _FEWEST_IN_LEVEL, _MOST_STEPS, _MOST_VARIABLES = 20, 5, 4, 200
_HANDICAP = 0.7

# Each variable along which the noise changes, with the relative sd that it gives each row.
type Scales = list[tuple[Variable, np.ndarray]]


def _merged_levels(x: Variable) -> np.ndarray:
    """Each row's level of the factor ``x``, with levels under 5 rows merged into the largest."""
    counts = np.bincount(x.values)
    merged = np.where(counts >= _FEWEST_IN_LEVEL, np.arange(len(counts)), counts.argmax())
    return np.unique(merged, return_inverse=True)[1][x.values]


def _basis(x: Variable, degree: int) -> np.ndarray:
    """Centred, orthonormal polynomials in the ranks of ``x``, up to this degree."""
    columns = x.polynomials(degree)
    columns = columns - columns.mean(axis=0)
    return columns @ orthonormal(columns)


def _degree(x: Variable) -> int:
    """The highest degree of polynomial in ``x`` to try for the noise's sd: past any smooth's."""
    return max(3, min(3 * x.detail, len(x.values) // 10, 60))


def bases(x: Variable) -> list[tuple[float, np.ndarray]]:
    """Design columns for testing heteroscedasticity along ``x``: indicators, or polynomials.

    Returns (share of the significance level, columns) for each test.
    """
    if x.levels:
        cells = _merged_levels(x)
        return [(1.0, indicators(cells, np.unique(cells)[1:]))] if cells.any() else []
    simple = [(0.6, _basis(x, 1)), (0.4, _basis(x, 3))]
    if (degree := _degree(x)) <= 3:
        return simple
    # A smooth has taken up the simple shapes.
    return [*((share / 2, basis) for share, basis in simple), (0.5, _basis(x, degree))]


def _test(x: Variable, size: np.ndarray) -> tuple[float, float, float] | None:
    """Test whether the absolute residuals ``size``, rows by draws, change along ``x``.

    Gives the p-value, the chi-square beyond chance, and the sd of the log noise sd that it implies.
    """
    if x.levels:
        size = size ** (2 / 3)  # Nearly normal, so that a small level is judged rightly.
    mean = size.mean(axis=1) - size.mean()
    variance = size.var(axis=0).mean() + 1e-300
    if not x.levels:
        tests = [(share, ((mean @ basis) ** 2).sum(), basis.shape[1]) for share, basis in bases(x)]
    else:
        counts = np.bincount(cells := _merged_levels(x))
        if len(counts) < 2:
            return None
        tests = [(1.0, (np.bincount(cells, mean) ** 2 / counts).sum(), len(counts) - 1)]
    p_value = min(special.chdtrc(df, square / variance) / share for share, square, df in tests)
    gain = max(square / variance - df for _, square, df in tests)
    relative = np.sqrt(max(gain, 0) * variance / len(size)) / (size.mean() + 1e-300)
    return min(p_value, 1.0), gain, relative * (1.5 if x.levels else 1)


def _relative_sds(x: Variable, size: np.ndarray) -> np.ndarray:
    """The fitted mean of the absolute residuals ``size`` along ``x``, over their overall mean."""
    size = size.mean(axis=1) / (size.mean() + 1e-300) + 1e-6
    if x.levels:
        cells = _merged_levels(x)
        return ((np.bincount(cells, size) + 0.1) / (np.bincount(cells) + 0.1))[cells]
    # Fisher scoring of a gamma regression, whose weights are constant.
    basis = _basis(x, 3)
    log = np.zeros(len(size))
    if _degree(x) > 3:
        fine = _basis(x, _degree(x))
        beyond = (((size @ fine) ** 2).sum() - ((size @ basis) ** 2).sum()) / size.var()
        clear = special.chdtrc(max(fine.shape[1] - 3, 1), max(beyond, 0)) < 0.001
        basis = fine if clear else basis
    for _ in range(30):
        score = size * np.exp(-log) - 1
        log += (score.mean() + basis @ (score @ basis)).clip(-1, 1) * 0.7
    return np.exp(log)


def far_off(x: Variable, scale: np.ndarray) -> bool:
    """Whether the residual sd ``scale`` is 1.2 times off its mean somewhere along ``x``."""
    logs = np.log(scale / scale.mean())
    ends = logs if x.levels else np.quantile(logs, [0.05, 0.95])
    return bool(np.abs(ends).max() >= np.log(_FAR_OFF))


def describe(x: Variable, scale: np.ndarray) -> tuple[float, str]:
    """The ratio of the largest residual sd along ``x`` to the smallest, and a sentence on it.

    ``scale`` holds each row's relative sd.
    """
    if x.levels:
        wide, narrow = (x.levels[x.values[k]] for k in (scale.argmax(), scale.argmin()))
    else:
        scale = scale[np.argsort(x.values)[len(scale) // 20 : len(scale) - len(scale) // 20]]
        thirds = ("low", "middling", "high")
        wide, narrow = (thirds[3 * k // len(scale)] for k in (scale.argmax(), scale.argmin()))
    ratio = scale.max() / scale.min()
    name = f"the {x.name}" if x.role == "fitted" else x.name
    where = f"where {name} is {wide} as where it is {narrow}"
    return ratio, f"The residuals spread {ratio:.2f} times as widely {where}."


def search(z: np.ndarray, variables: list[Variable]) -> tuple[list[Finding], np.ndarray, Scales]:
    """Test whether the sd of residuals ``z`` changes along each variable.

    The worst change is divided out, and the other variables are judged after that. Gives the
    findings, ``z`` with the failed ones evened out, and the scales that it was divided by.
    """
    wanted = [x for x in variables[-_MOST_VARIABLES:] if len(z) >= _FEWEST_ROWS]
    done: dict[Variable, Finding] = {}
    scales: Scales = []
    among = 0
    while True:
        size = np.abs(winsorised(z))
        tests = {x: test for x in wanted if x not in done and (test := _test(x, size))}
        among = among or len(tests)
        rest = {}
        for x, (p_value, _, relative) in tests.items():
            rest[x] = finding = Finding(
                "spread", x.name, 1.0, p_value, relative >= LARGE, among=among
            )
            if finding.significant and not finding.large:
                rest[x] = replace(finding, large=far_off(x, _relative_sds(x, size)))
        failed = [x for x, finding in rest.items() if finding.failed]
        worst = max(
            failed if len(done) < _MOST_STEPS else [],
            key=lambda x: tests[x][1] * (_HANDICAP if x.role == "fitted" else 1),
            default=None,
        )
        for x in list(rest) if worst is None else [worst]:
            # Where the spread grows steeply, taming the outliers would understate it.
            scale = _relative_sds(x, size if worst is None else np.abs(z - np.median(z, axis=0)))
            ratio, words = describe(x, scale)
            done[x] = replace(rest[x], statistic=ratio, words=words)
        if worst is None:
            return list(done.values()), z, scales
        z = z / scale[:, None]
        scales.append((worst, scale))
