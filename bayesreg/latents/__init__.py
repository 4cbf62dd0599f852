"""Regression on unobserved predictors, by amortised variational inference."""

from bayesreg.latents.fit import LatentFit
from bayesreg.latents.model import LatentModel, latent, restore

__all__ = ["LatentFit", "LatentModel", "latent", "restore"]
