"""The scree plot."""

from typing import IO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter


def draw_scree(shares: np.ndarray, image_format: str, file: IO[bytes]) -> None:
    figure, numbers = Figure((9, 3.6), layout="constrained"), np.arange(1, len(shares) + 1)
    titles = "Variance explained by each component", "By the components so far"
    for axes, values, title in zip(
        figure.subplots(1, 2), (shares, shares.cumsum()), titles, strict=True
    ):
        axes.plot(
            numbers, values, marker="o" if len(shares) <= 60 else None, markersize=4, clip_on=False
        )
        axes.set(title=title, xlabel="component", ylim=(0, 1.05 * values.max() or 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.savefig(file, format=image_format, dpi=150)
