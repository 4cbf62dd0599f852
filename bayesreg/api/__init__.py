"""`Model`, `Fit`, `load` and `compare`: thin, with no maths."""
