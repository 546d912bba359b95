"""The look that all plots share, and their way to SVG."""

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Told apart with any kind of colour vision (Okabe and Ito).
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#6b7280"
SKY, AMBER, PINK = "#56b4e9", "#e69f00", "#cc79a7"

_STYLE: dict[Any, Any] = {
    # A user's "$" is a dollar sign, and the viewer's fonts draw the scripts that ours lack.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "metatgn",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "lines.markersize": 4,
}


def svg(draw: Callable[["Figure"], None], height: float) -> str:
    """What `draw` puts on a figure as wide as the page and `height` inches high."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings(), io.StringIO() as text:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((9, height), layout="constrained")
        draw(figure)
        figure.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()
