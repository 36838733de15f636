"""Setting a model's threshold for a target false positive rate (FPR)."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from gengap.pipeline.commands.import_scores import store_scores
from gengap.pipeline.common import cache, console, paths
from gengap.pipeline.common.errors import GengapError, format_truncated_list, pluralize
from gengap.pipeline.common.labels import Label, escape_filename
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.config.operating_point import OperatingPoint, Rate
from gengap.pipeline.engine import models
from gengap.pipeline.inference import calibration, calibration_images
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.inference.test_performance import HeldOutPerformance
from gengap.pipeline.readers import listing, manifests
from gengap.pipeline.score_import.score_table import ImportOptions, has_score_column
from gengap.pipeline.stats import thresholds
from gengap.pipeline.stats.samples import Sample
from gengap.pipeline.stats.score_scales import Scale
from gengap.pipeline.store import digests, queries, rates
from gengap.pipeline.store.results import Results

_INPUT = "the input"


class _Calibration(NamedTuple):
    model: str
    digest: str | None
    fit: thresholds.ThresholdFit
    tpr_tables: dict[str, pd.DataFrame]  # each generator's TPR, by where its fakes come from


def calibrate(
    photos: PathLike | Iterable[PathLike] = (),
    *,
    false_alarms: float,
    model: Any = None,
    out: PathLike | None = None,
    one: Label | None = None,
    roles: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    larger: Label | None = None,
    trust: Collection[str] = (),
    device: str = "auto",
    db: PathLike | None = None,
) -> OperatingPoint:
    """Find the lowest threshold whose expected FPR on new real images is at most `false_alarms`.

    Args:
        photos: Image files, any layout that `run` reads, or score files. Real images set the
            threshold, and fakes measure its TPR. If empty, the stored scores of `model` are used.
        false_alarms: The target FPR, in (0, 1).
        model: A stored model's id, a pretrained detector's name, a dict of its options, or a
            module or function. The default for images is `released:scout`.
        out: The JSON file to write the operating point to.
        one: The label that 1 stands for in a 0/1 label column.
        roles: The role of each named column of a manifest or score file.
        scale: The scale of a score file's scores, if it cannot be inferred.
        larger: The class that larger scores in a score file indicate.
        trust: The `MODULE:CLASS` names or model files that a stored model may load.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        The operating point. `score` takes it, or the file `out`, as `at`.

    Raises:
        GengapError: If the labels of `photos` are ambiguous, there are fewer than
            `1 / false_alarms - 1` independent real images, `model` cannot be loaded, or `out`
            exists and is not an operating point.
    """
    calibration.validate_target_fpr(false_alarms)
    output_path = None if out is None else _validate_output_path(Path(out).expanduser())
    inputs = [photos] if isinstance(photos, str | os.PathLike) else list(photos)
    input_paths = [listing.resolve_path(path) for path in inputs]
    set_on = format_truncated_list(
        escape_filename(os.path.basename(os.path.abspath(path))) for path in inputs
    )
    with Results(paths.get_database_path(db)) as results:
        is_stored = isinstance(model, str) and models.needs_database(model)
        is_imported = is_stored and results.get_model(model)["method"] == "imported"
        are_score_files = (model is None or is_imported) and all(
            _is_score_file(path, roles) for path in input_paths
        )
        if not inputs:
            if not is_stored:
                raise GengapError(
                    "Name real images or a score file, or with --model a stored model whose "
                    "stored scores are to be used."
                )
            result, set_on = _calibrate_on_stored_scores(results, model, false_alarms)
        elif are_score_files:
            options = ImportOptions(roles=roles or {}, scale=scale, larger=larger, one=one)
            result = _calibrate_on_score_files(input_paths, false_alarms, options)
            if is_imported:
                stored_tpr = _compute_stored_tpr(results, model, result.fit.logit)
                result = result._replace(model=model, tpr_tables=stored_tpr | result.tpr_tables)
        elif is_imported:
            raise GengapError(
                f"{model} was imported as scores, so it cannot score {set_on}. Name a file of its "
                "scores, or no input at all to use its stored scores."
            )
        elif scale or larger:
            raise GengapError("--scale and --larger apply only to score files.")
        else:
            images = calibration_images.list_images(input_paths, one, roles)
            real_count = sum(image.is_real for image in images)
            calibration.validate_real_count(real_count, real_count, false_alarms)
            predictor = Predictor.load(model, db=db, device=device, trust=trust)
            result = _calibrate_on_images(results, predictor, images, false_alarms)
    # For a generator that is both stored and in the input, the input's TPR comes last and is kept.
    tpr_table = pd.concat(result.tpr_tables.values())
    point = OperatingPoint.from_threshold(
        result.model, result.digest, result.fit, set_on, tpr_table
    )
    if output_path:
        with cache.open_atomic(output_path) as file:
            file.write(point.to_json().encode())
    _print_report(point, result.tpr_tables)
    return point


def _validate_output_path(path: Path) -> Path:
    if os.path.lexists(path):
        try:
            OperatingPoint.read(path)
        except GengapError as error:
            raise GengapError(
                f"{path} would be overwritten, and is not an operating point. Choose another --out."
            ) from error
    return path


def _is_score_file(path: Path, roles: Mapping[str, str] | None) -> bool:
    is_table = manifests.is_manifest(path) or path.suffix.casefold() == ".parquet"
    return is_table and path.is_file() and has_score_column(path, roles)


def _calibrate_on_images(
    results: Results,
    predictor: Predictor,
    images: list[calibration_images.CalibrationImage],
    target_fpr: float,
) -> _Calibration:
    if not predictor.scorer.has_fake_class:
        raise GengapError(f"{predictor.name} has no class of fakes, so it takes no threshold.")
    console.print_message(predictor.preprocessing_description)
    row, fitted_digests = predictor.model.row, set()
    if row is not None and predictor.model.spec.is_trainable:
        fitted_digests = set(results.load_fitted_digests(row["study"]).tolist())
    scores = calibration_images.score_images(predictor, images, fitted_digests)
    reals = scores[scores["is_real"]]
    sample = Sample.from_logits(reals["logit"], reals["group"])
    calibration.validate_real_count(
        len(sample) + reals["near_duplicate_count"].sum(),
        int(round(sample.effective_count, 6)),
        target_fpr,
    )
    fit = thresholds.fit_threshold(sample, target_fpr)
    performance = predictor.performance
    if row is None and not performance.description and results.path.exists():
        row = _find_stored_model(results, predictor.model)
    if row is None:
        tpr_tables = {performance.description: performance.compute_tpr_by_generator(fit.logit)}
    else:
        tpr_tables = _compute_stored_tpr(results, row["model"], fit.logit)
    tpr_tables[_INPUT] = HeldOutPerformance(scores=scores).compute_tpr_by_generator(fit.logit)
    return _Calibration(predictor.name, predictor.model.digest, fit, tpr_tables)


def _calibrate_on_stored_scores(
    results: Results, model: str, target_fpr: float
) -> tuple[_Calibration, str]:
    """Return the calibration, and the names of the real sources that set its threshold."""
    threshold = calibration.fit_stored_threshold(results, model, target_fpr)
    assert threshold.fit is not None
    digest = digests.get_model_digest(results, results.get_model(model))
    tpr_tables = _compute_stored_tpr(results, model, threshold.logit)
    source_names = format_truncated_list(threshold.sources)
    return _Calibration(model, digest, threshold.fit, tpr_tables), source_names


def _calibrate_on_score_files(
    files: list[Path], target_fpr: float, options: ImportOptions
) -> _Calibration:
    """Import `files` into a temporary database, so that they are read exactly as by `import`."""
    console.print_message("Using the scores in the input. To score its images, add --model.")
    with TemporaryDirectory() as directory:
        database_path = Path(directory, "scores.duckdb")
        store_scores(files, options, database_path)
        with Results(database_path) as results:
            rows = results.list_models()
            if len(rows) > 1:
                raise GengapError(
                    f"The input has the scores of {len(rows)} models: "
                    f"{format_truncated_list(rows['detector'])}. Run `gengap import`, then "
                    "`gengap calibrate --model ID` without an input."
                )
            result, _ = _calibrate_on_stored_scores(results, rows["model"].item(), target_fpr)
    [tpr_table] = result.tpr_tables.values()
    return result._replace(model=rows["detector"].item(), tpr_tables={_INPUT: tpr_table})


def _compute_stored_tpr(results: Results, model: str, logit: float) -> dict[str, pd.DataFrame]:
    study = results.get_model(model)["study"]
    view = queries.ModelView(study, model, results.get_study(study)["headline"])
    flag_rates = rates.compute_rates_by_source(results, view, logit)
    return {f"the study '{study}'": flag_rates[~flag_rates["is_real"]]}


def _find_stored_model(results: Results, model: models.Model) -> pd.Series | None:
    """Return the newest stored model with the weights and preprocessing of a pretrained one."""
    rows = results.list_models()
    for _, row in rows[rows["own_code"] == model.spec.user_code_digest][::-1].iterrows():
        if digests.get_model_digest(results, row) == model.digest:
            return row
    return None


def _print_report(point: OperatingPoint, tpr_tables: Mapping[str, pd.DataFrame]) -> None:
    console.print_message(
        f"Threshold: logit {point.logit:.4g}, set on {pluralize(point.photos, 'real image')}. "
        f"The expected FPR on similar images is {point.false_alarms}."
    )
    if not point.caught:
        console.print_message("The TPR is unknown: neither the input nor the database has fakes.")
    for origin, table in tpr_tables.items():
        if len(table):
            console.print_message(f"TPR on {origin}:")
            rows = (
                (
                    row.source,
                    f"{row.n:,}",
                    Rate.from_estimate(row.rate, row.rate_low, row.rate_high),
                )
                for row in table.itertuples()
            )
            console.print_table(("generator", "images", "TPR"), rows)
