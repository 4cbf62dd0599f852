"""One-call plots, reached as ``fit.plot`` and ``model.plot``."""

from bayesreg.base.progress import stage
from bayesreg.plots.accuracy import AccuracyPlots
from bayesreg.plots.base import ModelPlots
from bayesreg.plots.curves import CurvePlots
from bayesreg.plots.forests import ForestPlots
from bayesreg.plots.marginals import MarginalPlots
from bayesreg.plots.meta import MetaAnalysisPlots
from bayesreg.plots.predictive import PredictivePlots
from bayesreg.plots.residuals import ResidualPlots
from bayesreg.plots.smooths import SmoothPlots

__all__ = ["ModelPlots", "Plots"]


@stage("Plotting").methods
class Plots(
    MarginalPlots,
    ForestPlots,
    MetaAnalysisPlots,
    SmoothPlots,
    CurvePlots,
    PredictivePlots,
    ResidualPlots,
    AccuracyPlots,
):
    """The plots of a fit, reached as ``fit.plot``.

    Each returns a matplotlib Figure that pyplot does not track. End a notebook cell with it, or
    call its ``savefig``. A caption says what a plot leaves out.

    ``parameters`` takes names as in ``summary()``, whole terms such as ``"species"``, or whole
    group effects such as ``"Intercept|g"``; by default all but the group effects. ``prob`` is the
    mass of an equal-tailed interval.

    Examples
    --------
    >>> import bayesreg as br
    >>> fit = br.linear("age ~ educ", br.datasets.load("anes96")).fit("exact")
    >>> fit.plot.predictions("educ").axes[0].get_ylabel()
    'age'
    """
