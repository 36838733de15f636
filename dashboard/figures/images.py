"""The table of one model's test images, the most wrongly scored first."""

from pydantic import NonNegativeInt, PositiveInt

from gengap.dashboard.charts.figure_types import Column, Columns, Table
from gengap.dashboard.figures.context import Context, ModelKey
from gengap.dashboard.figures.registry import register_figure, require_rows
from gengap.pipeline.stats.probabilities import to_logit
from gengap.pipeline.store.misclassifications import ImageFilter, count_images, list_images

IMAGE_COLUMNS: Columns = {
    "rank": Column("rank", ",.0f"),
    "source": "source",
    "image": "image",
    "logit": Column("logit", ".3f"),
    "probability": Column("probability of fake", ".4f"),
    "mistake": "mistake",
}


def make_image_filter(
    context: Context,
    model: ModelKey,
    condition: str,
    sources: list[str],
    mistakes: bool | None,
    between: tuple[float, float] = (0, 1),
    threshold: float | None = None,
) -> ImageFilter:
    """`between` is a range of probabilities. `threshold` is a logit, by default the model's own."""
    logit = float(context.get_model(model)["threshold"]) if threshold is None else threshold
    logit_range = to_logit(float(between[0])), to_logit(float(between[1]))
    return ImageFilter(context.get_view(model, condition), sources, logit, mistakes, logit_range)


@register_figure("images", lambda _: [])
def build_images_table(
    context: Context,
    model: ModelKey,
    condition: str,
    sources: list[str],
    mistakes: bool | None,
    between: tuple[float, float] = (0, 1),
    threshold: float | None = None,
    most: PositiveInt = 500,
    skip: NonNegativeInt = 0,
) -> Table:
    image_filter = make_image_filter(
        context, model, condition, sources, mistakes, between, threshold
    )
    images = require_rows(
        list_images(context.results, image_filter, most, skip),
        "No test image passes these filters.",
    )
    model_id = image_filter.view.model
    caption = (
        f"The test images that {model_id} scores most wrongly under {condition}, flagging from "
        f"logit {image_filter.threshold:.3g}: ranks {skip + 1:,} to {skip + len(images):,} of "
        f"{count_images(context.results, image_filter).sum():,}."
    )
    return Table(
        "Images", images.assign(model=model_id, study=context.study), IMAGE_COLUMNS, caption
    )
