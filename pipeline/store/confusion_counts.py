"""SQL for the stored confusion counts, at each model's stored threshold."""


def build_counts_sql(thresholds: str, where: str) -> str:
    """Return SQL for the total and flagged test images of each model, condition and source.

    `thresholds` is a query with the columns model_key and threshold; `where` filters the logits.
    """
    return f"""
        SELECT model_key, condition_key, source_key, count(*) AS n,
            count(*) FILTER (is_flagged(logit, threshold)) AS flagged
        FROM stored_logits JOIN ({thresholds}) USING (model_key)
        WHERE split = 'test' AND {where} GROUP BY ALL"""


def build_cells_sql(counts_table: str) -> str:
    """Return SQL that joins each fake source in `counts_table` with its paired real sources."""
    return f"""
        SELECT f.model_key, f.condition_key, f.source_key,
            coalesce(sum(r.n), 0)::BIGINT AS n_real, f.n AS n_fake,
            coalesce(sum(r.flagged), 0)::BIGINT AS false_alarms, f.flagged AS hits
        FROM {counts_table} f JOIN sources fake USING (source_key)
        LEFT JOIN sources real_ ON real_.study = fake.study
            AND list_contains(fake.against, real_.source)
        LEFT JOIN {counts_table} r ON (r.model_key, r.condition_key, r.source_key)
            = (f.model_key, f.condition_key, real_.source_key)
        WHERE NOT fake.is_real GROUP BY ALL"""
