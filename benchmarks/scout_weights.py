"""Write the model `wild/scout/all` of the database into the package, as `released:scout`.

The study's other scouts each left out a kind of generator or a real source. Their logits on what
they left out go into the file, for verdicts to quote.
Usage: python benchmarks/scout_weights.py
"""

import json

import safetensors.torch

from gengap import pipeline
from gengap.pipeline.common import paths
from gengap.pipeline.detectors.pretrained.released import PACKAGED_WEIGHTS_DIRECTORY
from gengap.pipeline.detectors.scout import features
from gengap.pipeline.store import test_scores
from gengap.pipeline.store.results import Results

LEFT_OUT = """
    SELECT source, is_real, list(round(logit::DOUBLE, 2) ORDER BY position) AS logits
    FROM scores JOIN models USING (study, model) JOIN sources USING (study, source)
    WHERE (study, detector, condition, split) = ('wild', 'scout', 'clean', 'test')
        AND trained_on = 'all-but-' || kind
    GROUP BY ALL ORDER BY source"""

with Results(paths.get_database_path(None)) as results:
    model = results.get_model("wild/scout/all")
    weights, sides = results.load_weights(model), test_scores.get_short_side_range(results, "wild")
record = {
    "about": "kinds of generator and sources of real images, each left out of training in turn",
    "sides": sides,
    "sources": json.loads(pipeline.query(LEFT_OUT).to_json(orient="records")),
}
metadata = {
    "options": model["options"],
    "backbone": f"{features.BACKBONE}@{features.REVISION}",
    "held_out": json.dumps(record),
}
safetensors.torch.save_file(
    safetensors.torch.load(weights), PACKAGED_WEIGHTS_DIRECTORY / "scout.safetensors", metadata
)
