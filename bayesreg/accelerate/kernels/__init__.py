"""Log-likelihoods as machine code with their data: each family's loop, and the rows laid out."""
