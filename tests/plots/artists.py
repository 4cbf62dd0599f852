"""Read back what a figure draws."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection


def drawn(ax, label):
    return [artist for artist in ax.get_children() if artist.get_label() == label]


def caption(figure):
    return figure.get_supxlabel().replace("\n", " ")


def words(figure):
    return [text.get_text() for text in figure.findobj(mpl.text.Text) if text.get_visible()]


def ticks(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def band(artist):
    """x, lower and upper of a filled band or of vertical bars."""
    points = pd.DataFrame(np.vstack([path.vertices for path in artist.get_paths()]))
    return points.groupby(0)[1].agg(["min", "max"]).reset_index().to_numpy().T


def bars(ax):
    """The two ends of each interval that ArviZ or hlines drew, as (bar, end, xy)."""
    lines = [line.get_xydata() for line in ax.lines if line.get_linewidth() >= 2]
    segments = [s for c in ax.collections if hasattr(c, "get_segments") for s in c.get_segments()]
    return np.array(segments or lines)


def filled(ax):
    return next(c for c in ax.collections if isinstance(c, PolyCollection))
