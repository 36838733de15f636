"""Which detectors ran below their method's default input size."""

from gengap.pipeline.store.results import Results

# `max_default_size` of each built-in method. Importing the classes would import torch.
DEFAULT_INPUT_SIZES = {
    "spectral": 128,
    "small-cnn": 64,
    "dct": 64,
    "npr": 128,
    "probe": 224,
    "resnet18": 224,
    "tracer": 32,
    "convnet": 64,
    "scout": 224,
}


def find_reduced_input_sizes(results: Results, study: str) -> dict[str, int]:
    """Map a detector to its input size if that is below both its default and the images' size."""
    short_side = results.fetch_cached(
        """SELECT coalesce(median(least(width, height)), 0) AS side
           FROM stored_images JOIN sources USING (source_key) WHERE study = $study""",
        study=study,
    )["side"].iloc[0]
    models = results.list_models(study).dropna(subset="size")
    return {
        model.detector: int(model.size)
        for model in models.itertuples()
        if 0 < model.size < min(DEFAULT_INPUT_SIZES.get(model.method, 0), short_side)
    }
