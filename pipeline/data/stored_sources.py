"""Reloading the sources of a stored study, and loading new sources to test its models on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError, pluralize
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config.discovery import ListingCache
from gengap.pipeline.config.study import Study
from gengap.pipeline.data import audit, file_sources, matching, preparation, sources
from gengap.pipeline.data.sources import Source, Sources
from gengap.pipeline.images.image_set import ROW_DTYPE, ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.store import probes
from gengap.pipeline.store.records import Finding
from gengap.pipeline.store.redaction import REMOVED
from gengap.pipeline.store.results import Results


class StoredStudy:
    def __init__(self, results: Results, name: str, data_directory: Path, device: str) -> None:
        results.get_study(name)
        self.name = name
        self._results, self._data_directory, self._device = results, data_directory, device
        self.sources = results.list_sources(name).set_index("source", drop=False)
        # The models of a study that have a transform all have the same one.
        transforms = map(MatchingTransform.from_json, results.list_models(name)["treatment"])
        self.matching_transform = next(filter(None, transforms), MatchingTransform())

    def reload_sources(self, names: list[str]) -> Sources:
        """Return the sources `names`, or raise if they differ from the stored ones."""
        reloaded: Sources = {}
        for _, rows in self.sources.loc[names].groupby("run_key", sort=False):
            command, settings = self._results.get_run_settings(rows.iloc[0])
            if command.startswith("import"):
                raise GengapError(f"'{self.name}' was imported as scores, so it has no images.")
            study = validate_settings(
                Study, settings["study"], f"The stored settings of '{self.name}'"
            )
            if any(source.path == REMOVED for source in study.sources.values()):
                raise GengapError(
                    f"This shared copy does not say where the images of '{self.name}' are."
                )
            fingerprints = rows["fingerprint"].to_dict()
            if command == "evaluate":
                against = _parse_stored_pairing(settings["against"])
                loaded, _ = self.load_new_sources(study, against, ListingCache())
            else:
                loaded = self._prepare_sources(study, fingerprints)
            if changed := _list_changed_sources(loaded, fingerprints):
                raise GengapError(
                    f"The images of {changed[0]} have changed since they were stored."
                )
            reloaded |= {name: loaded[name] for name in fingerprints}
        return {name: reloaded[name] for name in names}

    def _prepare_sources(self, study: Study, fingerprints: dict[str, str]) -> Sources:
        """Prepare the sources in `fingerprints`, without the other generators if possible.

        Those can take hours, and matter only if their fakes determine the matching transform.
        """
        other_generated = [
            name
            for name, settings in study.sources.items()
            if settings.generator and name not in fingerprints
        ]
        cyclegan_weights = probes.load_cyclegan_weights(self._results, self.name)
        for candidate in [study.drop_fakes(other_generated), study] if other_generated else [study]:
            prepared = preparation.prepare_study(
                candidate, self._data_directory, self._device, ListingCache(), cyclegan_weights
            )
            if not _list_changed_sources(prepared.require_complete().sources, fingerprints):
                break
        return prepared.sources

    def load_new_sources(
        self, study: Study, against: dict[str, list[str]], listings: ListingCache
    ) -> tuple[Sources, list[Finding]]:
        """Load test-only sources, and audit them against their own or the stored real sources.

        Models with a matching transform keep it. Otherwise shortcuts are matched as a control.
        """
        new_sources, findings = file_sources.load_file_sources(
            study, against, self._data_directory, listings
        )
        fitted_digests = self._results.load_fitted_digests(self.name)
        for source in new_sources.values():
            findings += self._drop_fitted_images(source, fitted_digests)
            source.set_matching_transform(self.matching_transform)
        findings += sources.audit_sources(new_sources)
        if needs_control := study.match and not self.matching_transform:
            sources.match_sources(new_sources)
        for fake in list(new_sources.values()):
            if fake.against and fake.against[0] not in new_sources:
                real = {"test": ImageSet.concatenate(map(self._load_file_metadata, fake.against))}
                findings += audit.audit_source_pair(
                    sources.format_real_sources(fake.against), fake.name, real, fake.raw
                )
                if needs_control and len(fake.against) == 1:
                    new_sources |= self._match_with_stored_reals(fake, fake.against[0], real)
        first_name = next(iter(new_sources))
        findings = [finding._replace(source=finding.source or first_name) for finding in findings]
        return new_sources, findings

    def _drop_fitted_images(self, source: Source, fitted_digests: np.ndarray) -> list[Finding]:
        is_fitted = np.isin(source.raw["test"].rows["digest"], fitted_digests)
        if is_fitted.all():
            raise GengapError(
                f"Every image of {source.name} was in the training data of '{self.name}'."
            )
        if not is_fitted.any():
            return []
        source.raw["test"] = source.raw["test"][~is_fitted]
        source.excluded_count = count = int(is_fitted.sum())
        source.duplicate_groups = None
        source.identity = cache.compute_digest(source.raw["test"].content_digest)
        message = (
            f"Left out {pluralize(count, 'image')} of {source.name} that the study trained or "
            "validated on."
        )
        return [Finding("duplicates_across_splits", "problem", count, message, source.name)]

    def _load_file_metadata(self, source_name: str) -> ImageSet:
        """Return the stored metadata of a source's test files, as a set without pixels."""
        images = self._results.list_images(self.name, source_name).query("split == 'test'")
        rows = np.zeros(len(images), ROW_DTYPE)
        for field in sources.FILE_METADATA_FIELDS:
            rows[field] = images[field]
        return ImageSet(rows)

    def _match_with_stored_reals(
        self, fake: Source, real_name: str, real_metadata: matching.ImagesBySplit
    ) -> Sources:
        """Set the transform of `fake`. Return a copy of the stored reals if they need one too."""
        transform = matching.plan_transform([(real_metadata, fake.raw)])
        fake.set_matching_transform(transform)
        is_matched = self.sources["matching"].notna()[real_name]
        if not transform.restrict_to(real_metadata["test"]) and not is_matched:
            return {}
        try:
            real = self.reload_sources([real_name])[real_name]
        except GengapError as error:
            raise GengapError(
                f"A fair test of {fake.name} needs the images of {real_name}, to match their "
                f"format. {error} Alternatively, give it its own photos, as real/ beside fake/."
            ) from error
        fake.against = [f"{real_name} for {fake.name}"]
        copy = replace(
            real,
            name=fake.against[0],
            raw={
                split: images[: None if split == "test" else 0]
                for split, images in real.raw.items()
            },
            duplicate_groups=None,
            split_origin=f"test of {real_name}",
            excluded_count=0,
            unreadable_files=[],
        )
        copy.set_matching_transform(transform)
        return {copy.name: copy}


def _parse_stored_pairing(against: dict[str, str | list[str]]) -> dict[str, list[str]]:
    """Return lists of real source names. Database format 1 stored a single name."""
    return {fake: [real] if isinstance(real, str) else real for fake, real in against.items()}


def _list_changed_sources(loaded: Sources, fingerprints: dict[str, str]) -> list[str]:
    return [
        name
        for name, fingerprint in fingerprints.items()
        if name not in loaded or loaded[name].fingerprint != fingerprint
    ]
