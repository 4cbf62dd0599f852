"""What a latent model is, apart from its rows and its weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesreg.data.response import Coding
from bayesreg.latents import network
from bayesreg.model import families


@dataclass(frozen=True, eq=False)
class Spec:
    """The columns, their frozen scaling and coding, and the size of the networks.

    The networks see ``(x - centre) / scale``. ``codings`` has an entry for each Bernoulli column.
    ``array_width`` is the number of columns that an array of new rows must have, or 0 if the
    training table had names of its own.
    """

    family: str
    noise: str
    n_latent: int
    hidden: tuple[int, ...]
    encoder_hidden: tuple[int, ...]
    columns: tuple[str, ...]
    codings: tuple[Coding, ...]
    constant: tuple[str, ...]
    centre: np.ndarray
    scale: np.ndarray
    n_rows: int
    array_width: int

    @property
    def likelihood(self) -> families.BaseFamily:
        """The family of p(x | z)."""
        return families.get(self.family)

    @property
    def continuous(self) -> bool:
        """Whether the columns are measurements, with units and a noise sd."""
        return self.family == "gaussian"

    @property
    def shares_sigma(self) -> bool:
        """Whether the columns have one noise sd, in the user's units."""
        return self.continuous and self.noise == "shared"

    @property
    def linear_gaussian(self) -> bool:
        """Whether the model is Gaussian with no hidden layers, so that p(x) has a closed form."""
        return self.continuous and not self.hidden

    @property
    def latents(self) -> list[str]:
        """The names of the latent dimensions."""
        return [f"z{k + 1}" for k in range(self.n_latent)]

    @property
    def log_jacobian(self) -> float:
        """The constant that converts a standardised row's log density to the original units."""
        return -float(np.log(self.scale).sum()) if self.continuous else 0.0

    def inputs(self, values: np.ndarray) -> np.ndarray:
        """The rows centred and scaled, as the encoder takes them."""
        return (values - self.centre) / self.scale

    def targets(self, values: np.ndarray) -> np.ndarray:
        """The rows as the decoder models them: standardised if Gaussian, otherwise 0 and 1."""
        return self.inputs(values) if self.continuous else values

    def to_user(self, targets: np.ndarray) -> np.ndarray:
        """Convert values from the decoder's scale to the user's units; the inverse of `targets`."""
        return targets * self.scale + self.centre if self.continuous else targets

    def shapes(self) -> network.Shapes:
        """The name and shape of every weight."""
        width = len(self.columns)
        return (
            network.shapes("encoder", width, self.encoder_hidden, 2 * self.n_latent)
            | network.shapes("decoder", self.n_latent, self.hidden, width)
            | ({"log_sigma": (width,)} if self.continuous else {})
        )
