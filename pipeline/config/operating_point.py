"""The operating-point file: a calibrated threshold and the identity of its model."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field, NonNegativeInt

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import Settings, validate_settings
from gengap.pipeline.stats.thresholds import ThresholdFit

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Rate(Settings):
    """A rate with its 95% confidence interval."""

    rate: UnitInterval
    low: UnitInterval
    high: UnitInterval

    @classmethod
    def from_estimate(cls, rate: float, low: float, high: float) -> Rate:
        return cls(rate=float(f"{rate:.4g}"), low=float(f"{low:.4g}"), high=float(f"{high:.4g}"))

    def __str__(self) -> str:
        return (
            f"{100 * self.rate:.3g}% (95% interval {100 * self.low:.3g}% to {100 * self.high:.3g}%)"
        )


class OperatingPoint(Settings):
    """A threshold: an image is flagged if its logit is at least `logit`.

    The field names are the keys of the JSON file.
    """

    format: Literal["gengap operating point 1"]
    model: str
    digest: str | None  # of weights and preprocessing; None for imported scores
    logit: Annotated[float, Field(allow_inf_nan=False)]
    target: UnitInterval | None  # the target FPR; None if the threshold was not fitted for one
    # With a target, the expected FPR on new real images from the same distribution. Without one,
    # the FPR on the model's test images, or None if none is real.
    false_alarms: Rate | None
    photos: NonNegativeInt  # the number of real images behind `false_alarms`
    set_on: str  # a description of those images
    caught: dict[str, Rate] = {}  # the TPR of each generator

    @classmethod
    def from_threshold(
        cls,
        model: str,
        digest: str | None,
        threshold: ThresholdFit,
        set_on: str,
        fake_rates: pd.DataFrame,
    ) -> OperatingPoint:
        """`fake_rates` has one row for each generator: `source, rate, rate_low, rate_high`."""
        fpr = Rate.from_estimate(
            threshold.expected_fpr, threshold.expected_fpr_low, threshold.expected_fpr_high
        )
        point = cls.from_logit(
            model, digest, threshold.logit, fpr, threshold.real_count, set_on, fake_rates
        )
        return point.model_copy(update={"target": threshold.target_fpr})

    @classmethod
    def from_logit(
        cls,
        model: str,
        digest: str | None,
        logit: float,
        fpr: Rate | None,
        real_count: int,
        set_on: str,
        fake_rates: pd.DataFrame,
    ) -> OperatingPoint:
        """Return a point without a target FPR. `fake_rates` is as in `from_threshold`."""
        return cls(
            format="gengap operating point 1",
            model=model,
            digest=digest,
            logit=logit,
            target=None,
            false_alarms=fpr,
            photos=real_count,
            set_on=set_on,
            caught={
                row.source: Rate.from_estimate(row.rate, row.rate_low, row.rate_high)
                for row in fake_rates.itertuples()
            },
        )

    @classmethod
    def read(cls, path: PathLike) -> OperatingPoint:
        try:
            return cls.from_json(Path(path).expanduser().read_bytes(), path)
        except OSError as error:
            raise GengapError(f"Cannot read {path}: {error.strerror}.") from error

    @classmethod
    def from_json(cls, content: bytes, name: PathLike) -> OperatingPoint:
        """Parse the content of a file. Error messages call the file `name`."""
        try:
            values = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise GengapError(f"{name} is not valid JSON: {error}.") from error
        if not isinstance(values, dict) or "format" not in values:
            raise GengapError(f"{name} is not an operating point. `gengap calibrate` writes one.")
        return validate_settings(cls, values, name)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def describe_fpr(self) -> str:
        if self.false_alarms is None:
            return "Its FPR was not measured."
        if self.target is None:
            return (
                f"Its FPR on {self.photos:,} test images of {self.set_on} is {self.false_alarms}."
            )
        return f"The expected FPR on images like those that set it is {self.false_alarms}."
