"""A loaded model with its study's preprocessing, test results and training domain."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gengap.pipeline.common import paths
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.detectors.base import Scorer, ScorerOutput
from gengap.pipeline.detectors.domain import TrainingDomain
from gengap.pipeline.engine import models
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.test_performance import HeldOutPerformance
from gengap.pipeline.interpret.targets import TargetClass
from gengap.pipeline.runtime import devices
from gengap.pipeline.store.results import Results

DEFAULT_MODEL = "released:scout"


def load_default_performance() -> tuple[HeldOutPerformance, float]:
    """Return the test results and threshold of `DEFAULT_MODEL`, without downloading anything."""
    model = models.load_model(DEFAULT_MODEL, device="cpu")
    return _read_performance(model), model.threshold


def _read_performance(model: models.Model) -> HeldOutPerformance:
    held_out = model.metadata.get("held_out")
    return HeldOutPerformance.from_json(held_out) if held_out else HeldOutPerformance()


@dataclass(frozen=True)
class Predictor:
    model: models.Model
    scorer: Scorer
    performance: HeldOutPerformance
    domain: TrainingDomain | None = None  # None if the model was stored without one

    @classmethod
    def load(
        cls,
        name: Any = None,
        *,
        db: PathLike | None = None,
        device: str = "auto",
        trust: Collection[str] = (),
    ) -> Predictor:
        """Load any model that `models.load_model` accepts; by default `DEFAULT_MODEL`."""
        name = DEFAULT_MODEL if name is None else name
        if isinstance(name, str) and models.needs_database(name):
            with Results(paths.get_database_path(db)) as results:
                row = results.get_model(name)
                model = models.load_stored_model(results, row, devices.select_device(device), trust)
                performance = HeldOutPerformance.from_database(results, row)
                domain_data = results.get_domain(row)
            domain = TrainingDomain.from_bytes(domain_data) if domain_data else None
            return cls(model, model.detector, performance, domain)
        model = models.load_model(name, device=device)
        return cls(model, model.detector, _read_performance(model))

    @property
    def name(self) -> str:
        return self.model.id

    @property
    def threshold(self) -> float:
        return self.model.threshold

    @property
    def preprocessing_description(self) -> str:
        """A description of every step between a file and its logit."""
        text = f"Preprocessing of {self.name}: {self.scorer.preprocessing}."
        if transform := self.model.transform:
            text += f" Before that, as in its study: {transform.describe()}."
        return text

    @property
    def classes(self) -> list[str]:
        """The scorer's classes, and `real` and `fake` if any of them is a generator."""
        labels = [REAL, FAKE] if self.scorer.has_fake_class else []
        return list(dict.fromkeys([*self.scorer.classes, *labels]))

    def preprocess(self, image: DecodedImage) -> np.ndarray:
        """Return the pixels that the scorer takes: its decoding, then its study's transform."""
        image, transform = image.with_decoding(self.scorer.decoding), self.model.transform
        return transform(image).pixels if transform else image.pixels

    def get_target(self, name: str) -> TargetClass:
        """Return the class called `name`, ignoring case unless that is ambiguous."""
        matches = [
            candidate for candidate in self.classes if candidate.casefold() == name.casefold()
        ]
        if name not in matches and len(matches) != 1:
            raise GengapError(format_unknown_name("class", name, self.classes))
        name = name if name in matches else matches[0]
        return TargetClass(self.scorer, name, self.model.transform, self.threshold)

    def predict_target(self, image: DecodedImage) -> TargetClass:
        """Return the class that the model assigns to `image`."""
        output = self.scorer.predict(self.scorer.preprocess_batch(self.preprocess(image)[None]))
        return self.get_target(self.get_class_name(output))

    def get_class_name(self, output: ScorerOutput) -> str:
        """Return the predicted class, given the output for a batch of one image."""
        if output.class_logits is not None:
            return self.scorer.classes[output.class_logits.argmax()]
        assert output.logits is not None
        return FAKE if output.logits.item() >= self.threshold else REAL

    def find_outside_domain(self, output: ScorerOutput) -> list[int]:
        """Return the indices of the batch's images that lie outside the training domain."""
        if self.domain is None or output.content_features is None:
            return []
        return np.flatnonzero(~self.domain.contains(output.content_features)).tolist()
