"""Render a model's report as one HTML page. The template escapes all text, and no plot holds any of the user's."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files

import numpy as np
from jinja2 import Environment
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.automl.report import summary
from egt_dgl.metrics import METRICS
from egt_dgl.tasks import find_task

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#777777"


def page(metadata: ModelMetadata) -> str:
    """Render the report as a page that needs no other file."""
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        metadata=metadata,
        verdict=summary.verdict(metadata),
        tried=summary.tried(metadata),
        details=summary.details(metadata),
        plots=[(caption, _as_address(axes)) for caption, axes in _plots(metadata)],
        classes=[metadata.label_names[x] for x in metadata.diagnostics.confused],
        schema=str(metadata.data_schema or ""),
    )


def _plots(metadata: ModelMetadata) -> Iterator[tuple[str, Axes]]:
    curves, found, metric = metadata.curves, metadata.diagnostics, METRICS[metadata.metric]
    if curves:
        for label, training, validation in ((metric.unit, "train", "validation"), ("loss", "loss", "validation_loss")):
            axes, epochs = _axes("epoch", label), np.arange(1, len(curves["loss"]) + 1)
            # Under a ranking metric the two parts are measured differently, so each plot shows one.
            if not metric.is_ranking or training == "loss":
                axes.plot(epochs, curves[training], color=_ORANGE, label="training")
            if not metric.is_ranking or training != "loss":
                axes.plot(epochs, curves[validation], color=_BLUE, label="validation")
            axes.axvline(metadata.epoch, color=_GREY, linestyle=":", label="the epoch kept")
            axes.legend(edgecolor="none", framealpha=0.9)
            yield f"{metadata.model}'s {label}, by epoch", axes
    if found.reliability and not find_task(metadata.task).predicts_links:
        axes, (counts, said, true) = _axes("probability given", "share that came true"), np.transpose(found.reliability)
        axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
        axes.scatter(said, true, 10 + 200 * counts / counts.max(), _BLUE, clip_on=False)
        yield "Calibration on the test set. A larger dot holds more items, and a perfect one lies on the line", axes
    if found.points:
        axes, (predicted, true) = _axes("prediction", "truth less prediction"), np.transpose(found.points)
        axes.axhline(0, color=_GREY)
        if metadata.scalings.targets and metadata.ensembles[0].margins:
            margin = metadata.ensembles[0].margins[0] * metadata.scalings.targets.spread[0]
            axes.axhspan(-margin, margin, color=_BLUE, alpha=0.12, linewidth=0)
        axes.scatter(predicted, true - predicted, 10, _BLUE, alpha=0.6)
        yield f"Residuals of {metadata.label_names[0]} on the test set. The band is the prediction interval", axes


def _axes(across: str, up: str) -> Axes:
    axes = Figure((4, 3)).add_axes((0.18, 0.16, 0.78, 0.8), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _as_address(axes: Axes) -> str:
    buffer, figure = io.BytesIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
