"""Queries of multiclass results, saliency maps, attacks and hidden-channel probes."""

import numpy as np
import pandas as pd

from gengap.pipeline.store.results import Results

_SUCCESS_RATES_SQL = ", ".join(
    f"ratio(sum({count}), sum(n)) AS {name}, wilson_low(sum({count}), sum(n)) AS {name}_low, "
    f"wilson_high(sum({count}), sum(n)) AS {name}_high"
    for count, name in (("fooled", "share"), ("fooled_after_jpeg", "after_jpeg"))
)


def get_class_accuracy(results: Results, study: str) -> pd.DataFrame:
    """Return each multiclass model's accuracy by condition, on the sources that are its classes."""
    return results.fetch_cached(
        """WITH counts AS (
               SELECT model_key, condition_key, model, condition, len(classes) AS classes,
                   sum(count)::BIGINT AS n, sum(count * (predicted = source)::INT) AS correct
               FROM stored_class_counts JOIN models m USING (model_key)
               JOIN conditions USING (condition_key) JOIN sources USING (source_key)
               WHERE m.study = $study AND list_contains(m.classes, source) GROUP BY ALL)
           SELECT model, condition, classes, n, ratio(correct, n) AS accuracy,
               wilson_low(correct, n) AS accuracy_low, wilson_high(correct, n) AS accuracy_high
           FROM counts ORDER BY model_key, condition_key""",
        study=study,
    )


def get_class_confusion(results: Results, model: str, condition: str) -> pd.DataFrame:
    """Return the confusion matrix in the model's class order, followed by any other sources."""
    return results.fetch_cached(
        """SELECT truth, predicted, count, (sum(count) OVER (PARTITION BY truth))::BIGINT AS n,
               ratio(count, n) AS share, wilson_low(count, n) AS share_low,
               wilson_high(count, n) AS share_high
           FROM confusion_matrices JOIN models USING (model)
           WHERE model = $model AND condition = $condition
           ORDER BY list_position(classes, truth), truth, list_position(classes, predicted)""",
        model=model,
        condition=condition,
    )


def get_class_flag_counts(results: Results, model: str) -> pd.DataFrame:
    """Return how many images of each source a multiclass model flags as fake."""
    sql = "SELECT source, condition, n, flagged FROM flag_rates WHERE model = $model"
    return results.fetch_cached(sql, model=model)


def get_saliency_maps(results: Results, study: str, kind: str) -> pd.DataFrame:
    """Return the mean maps of `kind` (pixels or frequencies), in logits per 1/255 step."""
    rows = results.fetch_cached(
        """SELECT model, detector, trained_on, seed, source, p.* FROM stored_saliency p
           JOIN models m USING (model_key) JOIN sources USING (source_key)
           WHERE m.study = $study ORDER BY model_key, NOT is_real, source_key""",
        study=study,
    )
    planes = [
        np.frombuffer(data, np.uint8).reshape(size, size) * (peak / 255)
        for data, size, peak in rows[[kind, "size", f"{kind}_peak"]].itertuples(index=False)
    ]
    return rows[["model", "detector", "trained_on", "seed", "source", "n"]].assign(plane=planes)


def get_fooling_rates(results: Results, study: str) -> pd.DataFrame:
    """Return attack success rates by attacked model, target model and epsilon (`budget`)."""
    return results.fetch_cached(
        f"""SELECT m.model, m.detector, m.trained_on, t.model AS target, budget,
                sum(n)::BIGINT AS n, {_SUCCESS_RATES_SQL}
            FROM stored_fooling f JOIN models m USING (model_key)
            JOIN models t ON t.model_key = target_key WHERE m.study = $study
            GROUP BY m.model, m.detector, m.trained_on, t.model, budget
            ORDER BY min(m.model_key), min(target_key), budget""",
        study=study,
    )


def get_lossless_pictures(results: Results, study: str) -> pd.DataFrame:
    """Return the stored test images that are exact PNG copies, which a model can rescore."""
    return results.fetch_cached(
        r"""SELECT source, is_real, image, source_key, position, picture FROM stored_pictures
            JOIN sources USING (source_key) JOIN stored_images USING (source_key, position)
            WHERE study = $study AND picture[:4] = '\x89PNG'::BLOB
            ORDER BY is_real, source_key, position""",
        study=study,
    )


def list_channels(results: Results, study: str | None = None) -> pd.DataFrame:
    return results.fetch_cached(
        """SELECT study, source, source_key, options FROM stored_channels
           JOIN sources USING (source_key) WHERE study = coalesce($study, study)
           ORDER BY source_key""",
        study=study,
    )


def get_channel_probes(results: Results, study: str) -> pd.DataFrame:
    return results.fetch_cached(
        """SELECT source, p.* EXCLUDE (source_key),
               step = max(step) OVER (PARTITION BY source_key) AS is_last
           FROM stored_channel_probes p JOIN sources USING (source_key) WHERE study = $study
           ORDER BY source_key, probe, step, correlation, amplitude, quality""",
        study=study,
    )


def get_channel_summary(results: Results, study: str) -> pd.DataFrame:
    """Return one row for each CycleGAN, with its main probe values at the final step."""
    scalar_probes = (
        "cycle",
        "true_map",
        "colours_alone",
        "attack_before",
        "attack_after",
        "attack_change",
    )
    predicates = {name: f"probe = '{name}'" for name in scalar_probes} | {
        "white": "amplitude = 3 AND correlation = 0",
        "smooth": "amplitude = 3 AND correlation = 2",
        "smoothest": "amplitude = 3 AND correlation = 6",
        "loudest": "amplitude = 32 AND correlation = 0",
        "jpeg": "quality = 75",
    }
    columns = ", ".join(
        f"max(value) FILTER ({predicate}) AS {name}" for name, predicate in predicates.items()
    )
    return results.fetch_cached(
        f"""SELECT source, max(n) AS n, max(step) AS steps, {columns} FROM (
                FROM stored_channel_probes JOIN sources USING (source_key) WHERE study = $study
                QUALIFY step = max(step) OVER (PARTITION BY source_key))
            GROUP BY source ORDER BY min(source_key)""",
        study=study,
    )


def load_channel_weights(results: Results, source_key: int) -> bytes:
    sql = "SELECT weights FROM stored_channels WHERE source_key = $key"
    return bytes(results.fetch(sql, key=source_key)["weights"].iloc[0])


def load_cyclegan_weights(results: Results, study: str) -> dict[str, bytes]:
    """Return the serialised weights of each CycleGAN in `study`, by source."""
    rows = list_channels(results, study).itertuples()
    return {row.source: load_channel_weights(results, int(row.source_key)) for row in rows}


def get_channel_pictures(results: Results, source_key: int) -> pd.DataFrame:
    sql = "FROM stored_channel_pictures WHERE source_key = $key ORDER BY position"
    return results.fetch_cached(sql, key=source_key)
