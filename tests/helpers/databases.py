"""Building and inspecting small result databases."""

import duckdb
import pandas as pd

from gengap import pipeline


def build_score_table(**columns):
    """Return four scored images with AUC 0.75. `columns` adds or replaces columns."""
    table = {"path": list("abcd"), "label": ["real", "fake"] * 2, "logit": [-1, 2, 1, 0.5]}
    return pd.DataFrame(table | columns)


def import_study(name, **options):
    return pipeline.import_scores(build_score_table(), name=name, **options)


def execute_sql(path, sql):
    with duckdb.connect(path) as connection:
        connection.execute(sql)
