"""A source of images with its splits, and the audit and matching of a study's sources."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.common.labels import FAKE, REAL, SPLITS
from gengap.pipeline.config.study import SourceSettings
from gengap.pipeline.data import audit, matching, shortcuts
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.store.records import Channel, Duplicate, Finding, SourceRecord

FILE_METADATA_FIELDS = ("width", "height", "compression", "jpeg", "bytes")
POSITION_SPLIT_ORDER = (
    "test",
    "valid",
    "train",
)  # positions count through the splits in this order


@dataclass
class Source:
    """The fakes of one generator, or one collection of real images."""

    name: str
    settings: SourceSettings
    against: list[str]  # of a fake source: the real sources that it is compared with, pooled
    raw: dict[str, ImageSet]  # by split, before the matching transform
    split_origin: str  # for display, such as "given" or "drawn"
    identity: str  # a digest that is equal wherever the same data and settings are used
    reserved: dict[str, ImageSet] = field(default_factory=dict)  # photos set aside for generators
    # The steps of the study's transform that change this source's images.
    matching_transform: MatchingTransform = field(default_factory=MatchingTransform)
    excluded_count: int = 0
    unreadable_files: list[tuple[str, str]] = field(default_factory=list)  # name and reason
    duplicates: list[Duplicate] = field(default_factory=list)
    manifest_rows: dict[str, dict[str, str]] = field(default_factory=dict)  # by image name
    groups: dict[str, str] = field(default_factory=dict)  # by image name
    # By position, an id that duplicates and related images share. If None, every model is tested
    # on the test split only.
    duplicate_groups: np.ndarray | None = None
    fitted_duplicate_groups: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    named_by_path: bool = True
    description: str = ""
    channel: Channel | None = None  # of a CycleGAN's fakes

    @cached_property
    def scorable_images(self) -> ImageSet:
        """The images that a model may score, indexed by position."""
        splits = POSITION_SPLIT_ORDER[:2] if self.duplicate_groups is None else POSITION_SPLIT_ORDER
        return ImageSet.concatenate(self.raw[split] for split in splits)

    @property
    def kind(self) -> str:
        return self.settings.kind or self.name

    @property
    def can_train(self) -> bool:
        return bool(len(self.raw["train"]) and len(self.raw["valid"]))

    @property
    def fingerprint(self) -> str:
        """A digest that identifies the source in stored studies, so it must never change."""
        transform = self.matching_transform
        steps: list[object] = [transform.donors, transform.crop, transform.blunt]
        steps += ["square"] if transform.square else []
        against = self.against[0] if len(self.against) == 1 else self.against or None
        return cache.compute_digest(self.identity, self.settings.real, against, steps)

    def get_positions(self, split: str) -> np.ndarray:
        earlier_splits = POSITION_SPLIT_ORDER[: POSITION_SPLIT_ORDER.index(split)]
        start = sum(len(self.raw[earlier]) for earlier in earlier_splits)
        return np.arange(start, start + len(self.raw[split]))

    def set_matching_transform(self, transform: MatchingTransform) -> None:
        """Keep the steps of `transform` that change these images.

        Models store the whole transform, because a condition can make any image lossless.
        """
        self.matching_transform = transform.restrict_to(ImageSet.concatenate(self.raw.values()))

    def to_record(self) -> SourceRecord:
        rows = self.scorable_images.rows
        split_sizes = [len(self.raw[split]) for split in POSITION_SPLIT_ORDER]
        images = pd.DataFrame({key: rows[key] for key in FILE_METADATA_FIELDS}).assign(
            position=np.arange(len(rows)),
            split=np.repeat(POSITION_SPLIT_ORDER, split_sizes)[: len(rows)],
            image=rows["name"],
            jpeg_quality=shortcuts.estimate_jpeg_qualities(rows),
            extra=[
                json.dumps(row) if (row := self.manifest_rows.get(name)) else None
                for name in rows["name"]
            ],
            group=[self.groups.get(name) for name in rows["name"]],
        )
        generator = self.settings.generator_id
        fitted = ImageSet.concatenate([] if generator else [self.raw["train"], self.raw["valid"]])
        level = matching.PARTLY_MATCHED if self.matching_transform.blunt else matching.MATCHED
        return SourceRecord(
            source=self.name,
            is_real=self.settings.real,
            against=self.against,
            kind=self.kind,
            fingerprint=self.fingerprint,
            images=images,
            n_train=len(self.raw["train"]),
            generator=generator,
            description=self.description,
            matching=level if self.matching_transform else None,
            matching_note=self.matching_transform.describe(),
            left_out=self.excluded_count,
            named_by_path=self.named_by_path,
            fitted_digests=fitted.rows["digest"].astype("<u8").tobytes(),
            unreadable=self.unreadable_files,
            duplicates=self.duplicates,
        )


Sources = dict[str, Source]


def format_real_sources(names: list[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else pluralize(len(names), "real source")


def build_real_fake_pair(fakes: list[Source], sources: Sources) -> matching.RealFakePair:
    """Pool `fakes`, which have the same `against`, and pool those real sources."""
    reals = [sources[name].raw for name in fakes[0].against]
    return matching.pool_splits(reals), matching.pool_splits([fake.raw for fake in fakes])


def list_comparable_fakes(sources: Sources) -> list[Source]:
    """Return the fake sources whose real sources are all in `sources`."""
    return [
        fake for fake in sources.values() if fake.against and set(fake.against) <= sources.keys()
    ]


def audit_sources(sources: Sources) -> list[Finding]:
    """Audit each fake source against its reals."""
    return [
        finding
        for fake in list_comparable_fakes(sources)
        for finding in audit.audit_source_pair(
            format_real_sources(fake.against), fake.name, *build_real_fake_pair([fake], sources)
        )
    ]


def match_sources(sources: Sources, *, pooled: bool = False) -> MatchingTransform:
    """Plan one matching transform, set it on all `sources` and return it.

    `pooled` states that no model is trained on a single generator.
    """
    fakes = list_comparable_fakes(sources)
    pools: dict[tuple[str, ...], list[Source]] = {}
    for fake in fakes if pooled else ():
        pools.setdefault(tuple(fake.against), []).append(fake)
    training_pairs = [build_real_fake_pair(pool, sources) for pool in pools.values()]
    transform = matching.plan_transform(
        [build_real_fake_pair([fake], sources) for fake in fakes], training_pairs
    )
    for source in sources.values():
        source.set_matching_transform(transform)
    return transform


def print_sources(sources: Sources, findings: list[Finding]) -> None:
    console.print_table(
        ("source", "label", *SPLITS, "splits", "compared with"),
        (
            (
                source.name,
                REAL if source.settings.real else FAKE,
                *(f"{len(source.raw[split]):,}" for split in SPLITS),
                source.split_origin,
                format_real_sources(source.against),
            )
            for source in sources.values()
        ),
    )
    for finding in audit.merge_findings_by_kind(findings):
        if finding.severity == "problem":
            console.print_message(f"Problem: {finding.message}", "yellow")
    names_by_transform: dict[str, list[str]] = {}
    for source in sources.values():
        if transform := source.matching_transform:
            names_by_transform.setdefault(transform.describe(), []).append(source.name)
    for description, names in names_by_transform.items():
        console.print_message(f"Matched {', '.join(names)}: {description}.")
