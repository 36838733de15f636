"""The schema of a study file, and the validation that does not read images."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    JsonValue,
    field_validator,
    model_validator,
)

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    SettingsError,
    UnknownNameError,
    format_unknown_name,
)
from gengap.pipeline.common.labels import SPLITS, Label
from gengap.pipeline.common.validation import ImageSize, PositiveInt, Settings, validate_settings
from gengap.pipeline.images import conditions
from gengap.pipeline.readers import huggingface, listing
from gengap.pipeline.readers.datasets import DATASETS

BUILT_IN_STUDIES = {
    file.stem: file for file in sorted(Path(__file__).with_name("studies").glob("*.toml"))
}
DATA_PREFIX = "$data/"
EACH, ALL, LEAVE_ONE_OUT = "each", "all", "leave-one-out"
LEAVE_ONE_REAL_OUT = "leave-one-real-out"
AUTO = "auto"  # EACH, or ALL if one model for each generator would take too long
_POOLED_TRAINING_SETS = (ALL, LEAVE_ONE_OUT, LEAVE_ONE_REAL_OUT)
CYCLEGAN = "cyclegan"
TRANSPOSED = "transposed"
_KEYS_BY_GENERATOR = {
    CYCLEGAN: ("to", "steps", "cycle_noise", "fourth_channel"),
    TRANSPOSED: ("kernel_size", "padding"),
}
_DEFAULT_KERNEL_SIZE = 3


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _expand_limit_by_split(value: Any) -> Any:
    if not isinstance(value, dict):
        return {} if value is None else dict.fromkeys(SPLITS, value)
    for split in value:
        if split not in SPLITS:
            raise ValueError(format_unknown_name("split", split, SPLITS))
    return value


Limits = Annotated[dict[str, PositiveInt], BeforeValidator(_expand_limit_by_split)]


class SourceSettings(Settings):
    path: InstanceOf[str] | None = None  # `str` would reject a path that is not valid UTF-8
    dataset: str | None = None
    generator: str | None = None
    made_from: str | None = Field(None, alias="from")
    real: bool = False
    against: str | list[str] | None = None
    same_subjects: str | None = None  # a real source that shows this fake source's subjects
    kind: str | None = None
    pick: str | None = None
    class_folder: str | None = None
    one: Label | None = None
    roles: dict[str, str] = {}  # column name to role, for a manifest or a table
    test_only: bool = False
    reserve: float = Field(0.0, ge=0, lt=1)
    limit: Limits = {}
    half: Literal["left", "right"] | None = None
    to: str | None = None
    steps: PositiveInt | None = None
    cycle_noise: float | None = Field(None, ge=0, le=64)
    fourth_channel: bool | None = None
    kernel_size: int | None = Field(None, ge=2, le=16)
    padding: int | None = Field(None, ge=0)
    args: dict[str, JsonValue] = {}  # keyword arguments of a user's generator

    @property
    def has_user_generator(self) -> bool:
        return ":" in (self.generator or "")

    @property
    def kernel_size_and_padding(self) -> tuple[int, int]:
        """The settings of the `transposed` generator. The default padding is the largest."""
        kernel_size = self.kernel_size or _DEFAULT_KERNEL_SIZE
        return kernel_size, (kernel_size - 1) // 2 if self.padding is None else self.padding

    @property
    def generator_id(self) -> str | None:
        """The generator with its settings. Training on one source "sees" all with the same id."""
        if self.args:  # hashed, because they may contain private paths
            return f"{self.generator}?args={cache.compute_digest(self.args)[:8]}"
        if self.generator != TRANSPOSED:
            return self.generator
        kernel_size, padding = self.kernel_size_and_padding
        full_id = f"{TRANSPOSED}?kernel_size={kernel_size}&padding={padding}"
        return {(3, 1): TRANSPOSED, (4, 1): "transposed4"}.get((kernel_size, padding), full_id)

    @property
    def named_reals(self) -> list[str]:
        names = self.against or self.to or self.made_from or []
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if sum(value is not None for value in (self.path, self.dataset, self.generator)) != 1:
            raise ValueError("Expected exactly one of path, dataset and generator.")
        if self.dataset is not None and self.dataset not in DATASETS:
            raise ValueError(format_unknown_name("dataset", self.dataset, DATASETS))
        if self.made_from and not self.generator:
            raise ValueError(
                "'from' requires 'generator'. To name the real sources, use 'against'."
            )
        if self.real and (self.generator or self.against):
            raise ValueError("A source with real = true cannot have 'generator' or 'against'.")
        if self.real and self.same_subjects:
            raise ValueError("A source with real = true cannot have 'same_subjects'.")
        if self.reserve and not self.real:
            raise ValueError("'reserve' requires real = true.")
        if self.roles and self.generator:
            raise ValueError("'roles' applies to columns, so it cannot be used with 'generator'.")
        if self.half and self.generator:
            raise ValueError(
                "'half' applies to image files, so it cannot be used with 'generator'."
            )
        return self

    @model_validator(mode="after")
    def _validate_generator_keys(self) -> Self:
        for generator, keys in _KEYS_BY_GENERATOR.items():
            for key in keys:
                if getattr(self, key) is not None and self.generator != generator:
                    raise ValueError(f"'{key}' requires generator = \"{generator}\".")
        if self.args and not self.has_user_generator:
            raise ValueError("'args' requires generator = \"my_module:function\".")
        kernel_size, padding = self.kernel_size_and_padding
        if padding > (max_padding := (kernel_size - 1) // 2):
            raise ValueError(
                f"padding = {padding} makes the fakes smaller than the photos. With kernel_size = "
                f"{kernel_size}, expected at most {max_padding}."
            )
        if self.to and self.made_from in (None, self.to):
            raise ValueError("'to' requires 'from' to name a different real source.")
        return self


class FoolingSettings(Settings):
    images: PositiveInt = 100  # of each fake source
    budgets: list[Annotated[int, Field(ge=1, le=64)]] = Field([1, 2, 4, 8], min_length=1)
    steps: PositiveInt = 20


class DetectorSettings(Settings):
    """A detector's name and method. Other keys are options, which the method validates."""

    model_config = ConfigDict(extra="allow")
    name: str = Field(min_length=1)
    method: str
    train_on: list[str | list[str]] | None = None  # overrides Study.train_on
    known_sources: list[str] = []  # marked in the leaderboard as part of its training data

    _wrap_strings = field_validator("train_on", mode="before")(_wrap_string_in_list)

    @model_validator(mode="before")
    @classmethod
    def _fill_name_and_method(cls, value: Any) -> Any:
        table = {"method": value} if isinstance(value, str) else value
        if not isinstance(table, dict) or not (
            default_name := table.get("method", table.get("name"))
        ):
            raise ValueError("Expected a detector name, or a table with 'name' or 'method'.")
        return {"name": default_name, "method": default_name, **table}


class Study(Settings):
    title: str = ""
    notes: str = ""
    detectors: list[DetectorSettings] = []  # if empty, chosen by image size
    train_on: list[str | list[str]] = Field([EACH], min_length=1)
    conditions: list[str] = [conditions.CLEAN]
    seeds: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field([0], min_length=1)
    split_seed: int = 0
    size: ImageSize | None = None
    framing: Literal["crop", "resize"] | None = None
    limit: Limits = {}
    match: bool = True
    deduplicate: bool = True
    round_fakes: bool = True
    test_unseen_on: Literal["all", "test"] | None = None  # by default all, if splits are drawn
    explain: int | None = Field(None, ge=0)  # images of each source in a mean saliency map
    fooling: FoolingSettings | None = None
    class_folders: str | None = None
    sources: dict[str, SourceSettings] = {}

    _wrap_strings = field_validator("detectors", "train_on", "conditions", mode="before")(
        _wrap_string_in_list
    )

    @field_validator("fooling", mode="before")
    @classmethod
    def _parse_fooling(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("seeds", mode="before")
    @classmethod
    def _parse_seeds(cls, value: Any) -> Any:
        if isinstance(value, list):
            return value
        if type(value) is not int or not 1 <= value <= 1000:
            raise ValueError(f"Expected a number from 1 to 1000 or a list of seeds, not {value!r}.")
        return list(range(value))

    @field_validator("conditions")
    @classmethod
    def _canonicalize_conditions(cls, value: list[str]) -> list[str]:
        return list(dict.fromkeys([conditions.CLEAN, *map(conditions.canonicalize, value)]))

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if not self.sources and not self.class_folders:
            raise ValueError("Expected at least one table [sources.NAME], or class_folders.")
        names = [detector.name for detector in self.detectors]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Two detectors are named '{duplicates[0]}'. Give one another name.")
        for name, source in self.sources.items():
            if not name.strip():
                raise ValueError("A source name must not be empty.")
            for real_name in (
                source.made_from,
                source.to,
                source.same_subjects,
                *source.named_reals,
            ):
                if real_name is not None and real_name not in self.real_names:
                    reason = format_unknown_name("real source", real_name, self.real_names)
                    raise ValueError(f"sources.{name}: {reason}")
        for entries in (self.train_on, *(detector.train_on or [] for detector in self.detectors)):
            entries[:] = map(self._split_joined_names, entries)
        for detector in self.detectors:
            if unknown := sorted(set(detector.known_sources) - set(self.sources)):
                reason = format_unknown_name("source", unknown[0], self.sources)
                raise ValueError(f"known_sources of {detector.name}: {reason}")
        for entry in self._all_train_on:
            keywords = [] if isinstance(entry, list) else [EACH, *_POOLED_TRAINING_SETS, AUTO]
            choices = [*keywords, *self.fake_names]
            for name in entry if isinstance(entry, list) else [entry]:
                if name not in choices:
                    raise ValueError(
                        f"train_on: {format_unknown_name('fake source', name, choices)}"
                    )
        return self

    def _split_joined_names(self, entry: str | list[str]) -> str | list[str]:
        """Convert "a+b", as in a model's id, to ["a", "b"], unless a source has that name."""
        if isinstance(entry, list) or "+" not in entry or entry in self.sources:
            return entry
        return [name.strip() for name in entry.split("+")]

    @property
    def real_names(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.real]

    @property
    def fake_names(self) -> list[str]:
        return [name for name, source in self.sources.items() if not source.real]

    @property
    def _all_train_on(self) -> list[str | list[str]]:
        return [*self.train_on, *(e for d in self.detectors for e in d.train_on or ())]

    @property
    def trains_only_pooled_models(self) -> bool:
        """Whether every model trains on several generators together."""
        return all(entry in _POOLED_TRAINING_SETS for entry in self._all_train_on)

    def get_detector(self, name: str) -> DetectorSettings:
        return next(detector for detector in self.detectors if detector.name == name)

    def get_paired_reals(self, fake: str) -> list[str]:
        """Return the real sources that the source `fake` is compared with. They are pooled."""
        source = self.sources[fake]
        trainable = [name for name in self.real_names if not self.sources[name].test_only]
        if not (reals := source.named_reals or trainable or self.real_names):
            raise SettingsError("The study has no real source. Mark one with real = true.")
        if source.generator and not source.made_from and len(reals) > 1:
            raise AmbiguousInputError(
                f"sources.{fake} could be generated from {' or '.join(reals)}. Choose one: "
                f'from = "{reals[0]}".'
            )
        return list(dict.fromkeys(reals))

    def drop_fakes(self, fakes: Collection[str]) -> Study:
        """Return a copy without the sources `fakes` and the training sets that contain them."""

        def filter_entries(entries: list[str | list[str]]) -> list[str | list[str]]:
            return [e for e in entries if not set([e] if isinstance(e, str) else e) & set(fakes)]

        sources = {name: source for name, source in self.sources.items() if name not in fakes}
        detectors = [
            d.model_copy(update={"train_on": d.train_on and filter_entries(d.train_on)})
            for d in self.detectors
        ]
        changes = {
            "sources": sources,
            "train_on": filter_entries(self.train_on),
            "detectors": detectors,
        }
        return self.model_copy(update=changes)

    def to_test_only(self) -> Study:
        """Return a copy in which every image is a test image, unless a CycleGAN must train."""
        if any(source.generator == CYCLEGAN for source in self.sources.values()):
            return self
        sources = {
            name: source.model_dump()
            | {"test_only": True, "against": None if source.real else self.get_paired_reals(name)}
            for name, source in self.sources.items()
        }
        return self.with_overrides(sources=sources)

    def with_overrides(self, **changes: Any) -> Study:
        """Return a validated copy with `changes` applied. A value of None is ignored."""
        overrides = {key: value for key, value in changes.items() if value is not None}
        return validate_settings(Study, {**self.model_dump(), **overrides}, "Options")


def read_study(file: Path, data_directory: Path) -> Study:
    """Read a study file, and resolve its paths relative to the file's directory."""
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GengapError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{file} is not UTF-8 text.") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from error

    return parse_study(values, file.parent, data_directory, file)


def parse_study(
    values: Mapping[str, Any], base_directory: Path, data_directory: Path, location: object
) -> Study:
    """Validate a study's keys, and resolve relative paths against `base_directory`."""

    def resolve_path(path: str) -> str:
        if path.startswith(huggingface.PREFIX):
            return str(listing.resolve_path(path))
        base = data_directory if path.startswith(DATA_PREFIX) else base_directory
        return str((base / Path(path.removeprefix(DATA_PREFIX)).expanduser()).resolve())

    settings = validate_settings(Study, _convert_to_toml_types(values), location).model_dump()
    for table in (settings, *settings["sources"].values(), *settings["detectors"]):
        for key in ("path", "weights", "class_folders"):
            if isinstance(table.get(key), str):
                table[key] = resolve_path(table[key])
    return validate_settings(Study, settings, location)


def _convert_to_toml_types(value: Any) -> Any:
    """Convert Path values to str and tuples to lists, recursively."""
    if isinstance(value, Mapping):
        return {key: _convert_to_toml_types(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_toml_types(inner) for inner in value]
    return str(value) if isinstance(value, Path) else value


def new(file: str | Path, template: str = "demo") -> Path:
    """Write a commented copy of a built-in study, to edit.

    Args:
        file: The path to write. `.toml` is appended if it is missing.
        template: The name of the built-in study to copy.

    Returns:
        The path of the new file.

    Raises:
        GengapError: If `template` is unknown or the file exists.
    """
    if template not in BUILT_IN_STUDIES:
        raise UnknownNameError("built-in study", template, BUILT_IN_STUDIES)
    path = Path(file) if Path(file).suffix.casefold() == ".toml" else Path(f"{file}.toml")
    if path.exists():
        raise GengapError(f"{path} exists already. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(BUILT_IN_STUDIES[template].read_bytes())
    return path
