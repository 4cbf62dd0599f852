"""A stand-in for Matplotlib's Figure and Axes that writes SVG, for the pictures of a report.

Matplotlib takes over a second to load and to draw them, which is longer than all the analyses. A
`Sketch` takes the same calls from the same plotting code, but knows only lines, dots, bands and
text on plain axes. At anything else it raises one of `DECLINED`, and Matplotlib draws that plot.
"""

from bayesreg.plots.sketch.figure import Sketch

__all__ = ["DECLINED", "Sketch"]

# It lacks the method, the argument, or the argument's value.
DECLINED = (AttributeError, TypeError, NotImplementedError)
