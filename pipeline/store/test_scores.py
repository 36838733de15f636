"""One model's test images and logits under the headline condition of its study."""

import pandas as pd

from gengap.pipeline.store.results import Results

_HEADLINE_SQL = """JOIN sources USING (source_key) JOIN conditions USING (condition_key)
    JOIN studies t ON t.study = sources.study
    WHERE model_key = $key AND split = 'test' AND condition = headline"""


def load_test_logits(results: Results, model: pd.Series) -> pd.DataFrame:
    sql = f"""SELECT source, is_real, source_key, position, logit::DOUBLE AS logit
              FROM stored_logits {_HEADLINE_SQL} ORDER BY NOT is_real, source_key, position"""
    return results.fetch(sql, key=int(model["model_key"]))


def load_test_class_logits(results: Results, model: pd.Series) -> pd.DataFrame:
    sql = f"""SELECT source, source_key, position, logits FROM stored_class_logits {_HEADLINE_SQL}
              ORDER BY source_key, position"""
    return results.fetch(sql, key=int(model["model_key"]))


def list_misclassified(results: Results, model: pd.Series) -> pd.DataFrame:
    """Return the `source_key` and `position` of each test image that `model` misclassifies."""
    select = "SELECT source_key, position FROM {} JOIN models USING (model_key) {} AND {}"
    binary_error = "classes IS NULL AND is_flagged(logit, threshold) = is_real"
    multiclass_error = "classes[list_position(logits, list_max(logits))] != source"
    return results.fetch_cached(
        f"""{select.format("stored_logits", _HEADLINE_SQL, binary_error)}
            UNION {select.format("stored_class_logits", _HEADLINE_SQL, multiclass_error)}""",
        key=int(model["model_key"]),
    )


def list_image_scores(results: Results, study: str, source: str, position: int) -> pd.DataFrame:
    """Return every model's stored logit for one test image, the furthest above threshold first."""
    return results.fetch_cached(
        """SELECT model, logit::DOUBLE AS logit, threshold, is_flagged(logit, threshold) AS flagged
           FROM stored_logits JOIN models USING (model_key) JOIN sources USING (source_key)
           JOIN conditions USING (condition_key) JOIN studies t ON t.study = sources.study
           WHERE t.study = $study AND source = $source AND position = $position
               AND split = 'test' AND condition = headline
           ORDER BY logit - threshold DESC, model_key""",
        study=study,
        source=source,
        position=position,
    )


def get_image_info(results: Results, study: str, source: str, position: int) -> pd.DataFrame:
    """Return one row with the image's `compression` and `is_real`, or no row."""
    sql = """SELECT compression, is_real FROM stored_images JOIN sources USING (source_key)
             WHERE study = $study AND source = $source AND position = $position"""
    return results.fetch_cached(sql, study=study, source=source, position=position)


def get_short_side_range(results: Results, study: str) -> tuple[int, int] | None:
    """Return the minimum and maximum short side of the validation and test images."""
    sql = """SELECT min(least(width, height)), max(least(width, height)) FROM images
             WHERE study = $study"""
    smallest, largest = results.fetch_cached(sql, study=study).iloc[0]
    return None if pd.isna(smallest) else (int(smallest), int(largest))


def get_spectrum_profiles(results: Results, study: str) -> pd.DataFrame:
    """Return one row for each source and condition, with the rings' `mean` and `std` as lists."""
    sql = """SELECT size, p.mean, std FROM stored_spectra p JOIN sources USING (source_key)
             WHERE study = $study"""
    return results.fetch_cached(sql, study=study)
