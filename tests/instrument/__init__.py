"""Simulate tables from known models, and measure how often the answers hold the truth.

`features` lists what a model can have, `truth` composes them and knows the right answers,
`designs` makes every pair of features meet, and `study` fits, asks and tallies. The truth uses
NumPy and SciPy only, and nothing of bayesreg.
"""
