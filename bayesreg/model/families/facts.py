"""What a family may declare about itself, so that fast paths and checks can rely on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families.core import CoreFamily
from bayesreg.model.families.links import Values


class Facts(CoreFamily):
    """Optional facts about a family, and those that follow from its domain, link and parameters."""

    normal = False  # Gaussian with an identity link, so sufficient statistics exist
    log_concave = False  # in all that is estimated, so that the likelihood has one mode
    smooth = True  # the density and the mean have no kink or jump in any parameter
    free_parameters = False  # the parameters' priors set their range; otherwise it is positive
    sharpening = 0  # the power of a `dispersion`, not a `noise`, that the information grows as
    most_events = float("inf")  # the largest total of y that float64 can fit

    # The default statistics of a posterior predictive check.
    statistics = ("mean", "sd", "min", "max", "skewness")  # type: tuple[str, ...]

    @property
    def discrete(self) -> bool:
        """Whether y is a whole number, which may stand for a label."""
        return self.domain.kind not in ("number", "time")

    @property
    def accelerated(self) -> bool:
        """Whether exp(eta) multiplies every quantile of y, as in an accelerated failure time."""
        return self.domain.kind == "time"

    @property
    def categorical(self) -> bool:
        """Whether y is a position among several levels, ordered or not."""
        return self.domain.kind in ("level", "ordered level")

    @property
    def ordered(self) -> bool:
        """Whether y is a position among levels that have an order."""
        return self.domain.kind == "ordered level"

    @property
    def additive(self) -> bool:
        """Whether the link is the identity, so that eta is in the units of y."""
        return self.link == "identity"

    @property
    def multiplicative(self) -> bool:
        """Whether the link is the log, so that exp(a change in eta) is a ratio of mu."""
        return self.link == "log"

    @property
    def regression(self) -> str:
        """What a regression with this family is called, such as "linear" or "poisson"."""
        return self.name

    @property
    def modelled(self) -> tuple[str, ...]:
        """The names of the auxiliary parameters to which a user can give a formula."""
        return self.parameters

    @property
    def noise(self) -> str | None:
        """The name of the estimated parameter that is a noise sd, if there is one."""
        return "sigma" if "sigma" in self.free else None

    @property
    def known_noise(self) -> bool:
        """Whether the user gave the noise sd of each row."""
        return self.known != self.requires

    @property
    def dispersion(self) -> str | None:
        """The name of the estimated parameter that sets how widely y varies, if there is one."""
        return next(iter(self.free), None)

    def reciprocal_pdf(self, y: Any, values: Values) -> tuple[np.ndarray, Any]:
        """C / p(y) as rows by draws, and each row's log c, which makes it at least 1.

        These are the importance ratios that leave a row out.
        """
        density = self.logpdf(y, values)
        top = density.max(axis=1)
        ratios = top[:, None] - density
        return np.exp(ratios, out=ratios), top
