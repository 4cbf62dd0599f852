"""Optional faster forms of a model. Only `bayesreg.inference.plan` imports them."""
