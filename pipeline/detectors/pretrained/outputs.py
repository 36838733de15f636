"""Mapping a pretrained model's outputs to the logit of fake."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import field_validator
from torch import Tensor

from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    UnknownNameError,
    format_truncated_list,
)
from gengap.pipeline.common.labels import FAKE, REAL, tokenize_name
from gengap.pipeline.common.validation import Settings
from gengap.pipeline.stats.score_scales import SCALE_RANGES, Scale

_MAX_LOGIT = 110.0  # beyond the logit of every float32 strictly between 0 and 1
_CLASS_BY_WORD = {
    **dict.fromkeys(("real", "realism", "human", "hum", "authentic", "genuine", "natural"), REAL),
    **dict.fromkeys(("nature", "pristine", "photo", "photograph"), REAL),
    **dict.fromkeys(("fake", "deepfake", "ai", "aigc", "artificial", "synthetic"), FAKE),
    "generated": FAKE,
}
_STOP_WORDS = ("image", "images", "art", "face", "faces", "data", "made", "gen")
_NEGATIONS = ("not", "non", "no")


class OutputOptions(Settings):
    fake: list[int | str] | None = None  # outputs, by index or by label
    real: list[int | str] | None = None
    scale: Scale | None = None

    @field_validator("fake", "real", mode="before")
    @classmethod
    def _wrap_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, int | str) else value


@dataclass(frozen=True)
class OutputMapping:
    """The indices of the fake and the real outputs. A single output is one or the other."""

    fake: tuple[int, ...]
    real: tuple[int, ...]
    scale: Scale = "logit"

    @classmethod
    def from_options(cls, options: OutputOptions, labels: Sequence[str]) -> OutputMapping:
        """A class that `options` omit gets all remaining outputs."""
        fake, real = _resolve_indices(options.fake, labels), _resolve_indices(options.real, labels)
        if overlap := set(fake) & set(real):
            raise GengapError(f"Output {min(overlap)} is given as both fake and real.")
        remaining = tuple(index for index in range(len(labels)) if index not in fake + real)
        if len(labels) > 1 and not remaining and not (fake and real):
            raise GengapError("All of the model's outputs are given as one class.")
        return cls(fake or remaining, real or remaining, options.scale or "logit")

    def __call__(self, outputs: Tensor) -> Tensor:
        """Map N x output_count values to N logits. Differentiable."""
        if self.scale != "logit":
            outputs = self._convert_to_logits(outputs)
        if outputs.shape[1] == 1:
            return outputs[:, 0] if self.fake else -outputs[:, 0]
        return outputs[:, list(self.fake)].logsumexp(1) - outputs[:, list(self.real)].logsumexp(1)

    def describe(self, labels: Sequence[str]) -> str:
        if len(labels) == 1:
            return f"its output is the {self.scale} of {FAKE if self.fake else REAL}"
        fake = format_truncated_list(labels[index] for index in self.fake)
        real = format_truncated_list(labels[index] for index in self.real)
        return f"the {self.scale} of {fake} is fake, and that of {real} real"

    def _convert_to_logits(self, outputs: Tensor) -> Tensor:
        low, high = SCALE_RANGES[self.scale]
        if (is_outside := (outputs < low) | (outputs > high)).any():
            raise GengapError(
                f'The model returned {outputs[is_outside][0].item():g}, but scale = "{self.scale}" '
                f'ranges from {low:g} to {high:g}. Set the option `scale`, as in scale = "logit".'
            )
        values, is_single = outputs.double(), outputs.shape[1] == 1
        if self.scale == "log-probability":
            logits = values - (-values.expm1()).abs().log() if is_single else values
        else:
            logits = (values / high).logit() if is_single else (values / high).log()
        return logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).to(outputs.dtype)


def infer_classes_from_labels(labels: Sequence[str], model_name: str) -> dict[str, list[int]]:
    """Return the options `fake` and `real`. Every label must name one of the two classes."""
    classes = [_classify_label(label) for label in labels]
    if None in classes or (len(labels) > 1 and len(set(classes)) == 1):
        numbered = (f"{index} ({label})" for index, label in enumerate(labels))
        raise AmbiguousInputError(
            f"{model_name} does not say which of its outputs means fake: they are "
            f"{format_truncated_list(numbered, 6)}. Give the option `fake` or `real`, as in "
            f"'{model_name}?fake={len(labels) - 1}'."
        )
    return {
        name: [index for index, other in enumerate(classes) if other == name]
        for name in set(classes)
        if name
    }


def make_numbered_labels(count: int) -> list[str]:
    return [f"output {index}" for index in range(count)]


def _classify_label(label: str) -> str | None:
    words = [
        word for word in tokenize_name(label) if word not in _STOP_WORDS and not word.isdigit()
    ]
    is_negated = bool(words) and words[0] in _NEGATIONS
    classes = {_CLASS_BY_WORD.get(word) for word in (words[1:] if is_negated else words)}
    if len(classes) != 1 or (name := classes.pop()) is None:
        return None
    return {REAL: FAKE, FAKE: REAL}.get(name) if is_negated else name


def _resolve_indices(outputs: list[int | str] | None, labels: Sequence[str]) -> tuple[int, ...]:
    indices = set()
    folded_labels = [label.casefold() for label in labels]
    for output in outputs or ():
        if isinstance(output, int):
            if not 0 <= output < len(labels):
                raise GengapError(
                    f"The model has no output {output}; expected 0 to {len(labels) - 1}."
                )
            indices.add(output)
        elif output.casefold() in folded_labels:
            indices |= {i for i, label in enumerate(folded_labels) if label == output.casefold()}
        else:
            raise UnknownNameError("label", output, labels)
    return tuple(sorted(indices))
