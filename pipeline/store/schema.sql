-- The views at the end are the public tables. docs/database.md describes them.
-- migrations.py matches tables and columns by name: add new ones, but never rename or retype one.

CREATE TABLE gengap_format (version INTEGER NOT NULL, schema_digest VARCHAR);

CREATE TYPE split_name AS ENUM ('train', 'valid', 'test');

CREATE TABLE studies (
    study VARCHAR NOT NULL, title VARCHAR, notes VARCHAR, headline VARCHAR
);
CREATE TABLE provenance (
    run_key INTEGER NOT NULL, study VARCHAR NOT NULL, command VARCHAR, finished_utc TIMESTAMP,
    seconds DOUBLE, device VARCHAR, versions VARCHAR, settings VARCHAR, inputs VARCHAR
);
CREATE TABLE conditions (
    condition_key INTEGER NOT NULL, study VARCHAR NOT NULL, condition VARCHAR NOT NULL
);
CREATE TABLE sources (
    source_key INTEGER NOT NULL, study VARCHAR NOT NULL, source VARCHAR NOT NULL, run_key INTEGER,
    is_real BOOLEAN NOT NULL, against VARCHAR[], kind VARCHAR, generator VARCHAR,
    description VARCHAR, n_train INTEGER, n_valid INTEGER, n_test INTEGER, n_unreadable INTEGER,
    left_out INTEGER, matching VARCHAR, matching_note VARCHAR, named_by_path BOOLEAN,
    fingerprint VARCHAR
);
CREATE TABLE models (
    model_key INTEGER NOT NULL, study VARCHAR NOT NULL, model VARCHAR, detector VARCHAR NOT NULL,
    trained_on VARCHAR NOT NULL, seed INTEGER NOT NULL, run_key INTEGER, method VARCHAR,
    options VARCHAR, saw VARCHAR[], threshold DOUBLE NOT NULL, framing VARCHAR, size INTEGER,
    best_epoch INTEGER, temperature DOUBLE, train_seconds DOUBLE, images_per_second DOUBLE,
    own_code VARCHAR, recipe VARCHAR, fingerprint VARCHAR, classes VARCHAR[], treatment VARCHAR,
    saw_reals VARCHAR[]
);
CREATE TABLE audit (
    study VARCHAR NOT NULL, kind VARCHAR, severity VARCHAR, count INTEGER, message VARCHAR,
    source VARCHAR, auc DOUBLE
);

-- No table has a primary key: an index on the logits doubles the file size.
CREATE TABLE stored_images (
    source_key INTEGER, position INTEGER, split split_name, image VARCHAR, width INTEGER,
    height INTEGER, compression VARCHAR, jpeg VARCHAR, jpeg_quality UTINYINT, bytes BIGINT,
    extra VARCHAR, "group" VARCHAR
);
CREATE TABLE stored_fitted (source_key INTEGER, digests BLOB);
CREATE TABLE stored_unreadable (source_key INTEGER, image VARCHAR, reason VARCHAR);
-- Every image that has a duplicate. Equal pixels share `exact_group`, and similar ones `near_group`.
CREATE TABLE stored_duplicates (
    source_key INTEGER, image VARCHAR, split split_name, excluded BOOLEAN, exact_group UBIGINT,
    near_group UBIGINT
);
CREATE TABLE stored_pictures (source_key INTEGER, position INTEGER, picture BLOB);
CREATE TABLE stored_spectra (
    source_key INTEGER, condition_key INTEGER, n INTEGER, size INTEGER, mean DOUBLE[],
    std DOUBLE[], plane BLOB
);
CREATE TABLE stored_weights (model_key INTEGER, weights BLOB, ring_weights DOUBLE[], domain BLOB);
CREATE TABLE stored_epochs (
    model_key INTEGER, epoch INTEGER, split split_name, loss DOUBLE, accuracy DOUBLE, f1 DOUBLE,
    auc DOUBLE, learning_rate DOUBLE
);
CREATE TABLE stored_logits (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, split split_name,
    position INTEGER, logit FLOAT NOT NULL
);

CREATE TABLE stored_class_logits (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, split split_name,
    position INTEGER, logits FLOAT[] NOT NULL
);
-- Each plane is size x size bytes, scaled so that 255 is its peak.
CREATE TABLE stored_saliency (
    model_key INTEGER, source_key INTEGER, n INTEGER, size INTEGER, pixels_peak DOUBLE, pixels BLOB,
    frequencies_peak DOUBLE, frequencies BLOB
);
CREATE TABLE stored_fooling (
    model_key INTEGER, target_key INTEGER, source_key INTEGER, budget INTEGER, n INTEGER,
    fooled INTEGER, fooled_after_jpeg INTEGER
);
CREATE TABLE stored_channels (source_key INTEGER, options VARCHAR, weights BLOB);
CREATE TABLE stored_channel_probes (
    source_key INTEGER, step INTEGER, probe VARCHAR, amplitude DOUBLE, correlation DOUBLE,
    quality INTEGER, n INTEGER, value DOUBLE, value_low DOUBLE, value_high DOUBLE
);
CREATE TABLE stored_channel_pictures (
    source_key INTEGER, position INTEGER, photo BLOB, true_map BLOB, other_map BLOB
);

-- derive.py recomputes these six tables from the logits. A slim copy keeps them without the logits.
CREATE TABLE stored_class_counts (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, predicted VARCHAR, count BIGINT
);
CREATE TABLE stored_counts (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, n BIGINT, flagged BIGINT,
    has_scores BOOLEAN DEFAULT true
);
CREATE TABLE stored_cells (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, n_real BIGINT, n_fake BIGINT,
    false_alarms BIGINT, hits BIGINT, seen BOOLEAN, kind_seen BOOLEAN
);
CREATE TABLE stored_rankings (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, auc DOUBLE, auc_low DOUBLE,
    auc_high DOUBLE, ap DOUBLE, tpr_at_1pct_fpr DOUBLE, eer DOUBLE, log_loss DOUBLE, ece DOUBLE
);
-- Only for grouped images. Otherwise the intervals are Wilson's and DeLong's.
CREATE TABLE stored_intervals (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, rate_low DOUBLE, rate_high DOUBLE,
    fpr_low DOUBLE, fpr_high DOUBLE, accuracy_low DOUBLE, accuracy_high DOUBLE, auc_low DOUBLE,
    auc_high DOUBLE
);
CREATE TABLE stored_curves (
    model_key INTEGER, condition_key INTEGER, source_key INTEGER, threshold FLOAT,
    false_alarms INTEGER, hits INTEGER
);

-- The cast matters: a FLOAT compares differently with a literal and with a bound value.
CREATE MACRO is_flagged(logit, threshold) AS logit::DOUBLE >= threshold::DOUBLE;
CREATE MACRO ratio(part, whole) AS part::DOUBLE / nullif(whole, 0);
CREATE MACRO f1_score(right_, wrong, total) AS ratio(2 * right_, right_ + wrong + total);
CREATE MACRO wilson(k, n, z) AS
    ratio(k + z * z / 2 + z * sqrt(ratio(k * (n - k), n) + z * z / 4), n + z * z);
CREATE MACRO wilson_low(k, n) AS
    CASE WHEN k = 0 AND n > 0 THEN 0 ELSE wilson(k, n, -1.959963984540054::DOUBLE) END;
CREATE MACRO wilson_high(k, n) AS
    CASE WHEN k = n AND n > 0 THEN 1 ELSE wilson(k, n, 1.959963984540054::DOUBLE) END;
CREATE MACRO rates(hits, alarms, fakes, reals) AS {
    accuracy: ratio(hits + reals - alarms, reals + fakes),
    accuracy_low: wilson_low(hits + reals - alarms, reals + fakes),
    accuracy_high: wilson_high(hits + reals - alarms, reals + fakes),
    balanced_accuracy: (ratio(hits, fakes) + 1 - ratio(alarms, reals)) / 2,
    f1: f1_score(hits, alarms, fakes),
    tpr: ratio(hits, fakes), tpr_low: wilson_low(hits, fakes), tpr_high: wilson_high(hits, fakes),
    fpr: ratio(alarms, reals), fpr_low: wilson_low(alarms, reals), fpr_high: wilson_high(alarms, reals)
};

CREATE VIEW images AS
SELECT study, source, i.* EXCLUDE (source_key) FROM stored_images i JOIN sources USING (source_key);

CREATE VIEW unreadable AS
SELECT study, source, image, reason FROM stored_unreadable JOIN sources USING (source_key);

CREATE VIEW duplicates AS
SELECT study, source, image, split::VARCHAR AS split, excluded, exact_group, near_group
FROM stored_duplicates JOIN sources USING (source_key);

CREATE VIEW scores AS
SELECT m.study, model, source, l.split::VARCHAR AS split, image, condition, logit,
    CASE WHEN is_real THEN 'real' ELSE 'fake' END AS label, position,
    framing = 'crop' AND least(width, height) < size AS padded
FROM stored_logits l JOIN models m USING (model_key) JOIN conditions USING (condition_key)
JOIN sources USING (source_key) JOIN stored_images USING (source_key, position);

CREATE VIEW metrics AS
SELECT m.study, model, detector, trained_on, seed, source AS tested_on, seen, kind_seen, condition,
    n_real, n_fake, auc, coalesce(i.auc_low, r.auc_low) AS auc_low,
    coalesce(i.auc_high, r.auc_high) AS auc_high, ap, accuracy,
    coalesce(i.accuracy_low, c.accuracy_low) AS accuracy_low,
    coalesce(i.accuracy_high, c.accuracy_high) AS accuracy_high, balanced_accuracy, f1,
    tpr, coalesce(rate_low, tpr_low) AS tpr_low, coalesce(rate_high, tpr_high) AS tpr_high,
    fpr, coalesce(i.fpr_low, c.fpr_low) AS fpr_low, coalesce(i.fpr_high, c.fpr_high) AS fpr_high,
    tpr_at_1pct_fpr, eer, log_loss, ece, list_contains(saw, source) AS trained
FROM (SELECT *, unnest(rates(hits, false_alarms, n_fake, n_real)) FROM stored_cells) c
LEFT JOIN stored_rankings r USING (model_key, condition_key, source_key)
LEFT JOIN stored_intervals i USING (model_key, condition_key, source_key)
JOIN models m USING (model_key) JOIN conditions USING (condition_key) JOIN sources USING (source_key);

CREATE VIEW flag_rates AS
SELECT m.study, model, detector, trained_on, seed, source, is_real, condition, n, flagged,
    ratio(flagged, n) AS rate, coalesce(i.rate_low, wilson_low(flagged, n)) AS rate_low,
    coalesce(i.rate_high, wilson_high(flagged, n)) AS rate_high, has_scores,
    list_contains(CASE WHEN is_real THEN saw_reals ELSE saw END, source) AS trained
FROM stored_counts LEFT JOIN stored_intervals i USING (model_key, condition_key, source_key)
JOIN models m USING (model_key) JOIN conditions USING (condition_key) JOIN sources USING (source_key);

CREATE VIEW confusion_matrices AS
SELECT m.study, model, source AS tested_on, condition,
    unnest(['real', 'real', 'fake', 'fake']) AS truth,
    unnest(['real', 'fake', 'real', 'fake']) AS predicted,
    unnest([n_real - false_alarms, false_alarms, n_fake - hits, hits]) AS count
FROM stored_cells JOIN models m USING (model_key) JOIN conditions USING (condition_key)
JOIN sources USING (source_key) WHERE classes IS NULL
UNION ALL
SELECT m.study, model, source, condition, source, predicted, count
FROM stored_class_counts JOIN models m USING (model_key) JOIN conditions USING (condition_key)
JOIN sources USING (source_key);

CREATE VIEW class_scores AS
SELECT m.study, model, source, l.split::VARCHAR AS split, image, condition, position,
    unnest(classes) AS class, unnest(logits) AS logit
FROM stored_class_logits l JOIN models m USING (model_key) JOIN conditions USING (condition_key)
JOIN sources USING (source_key) JOIN stored_images USING (source_key, position);

CREATE VIEW saliency AS
SELECT m.study, model, source, p.* EXCLUDE (model_key, source_key)
FROM stored_saliency p JOIN models m USING (model_key) JOIN sources USING (source_key);

CREATE VIEW fooling AS
SELECT m.study, m.model, t.model AS target, source, budget, n, fooled, fooled_after_jpeg
FROM stored_fooling f JOIN models m USING (model_key) JOIN sources USING (source_key)
JOIN models t ON t.model_key = f.target_key;

CREATE VIEW channel_probes AS
SELECT study, concat_ws('/', study, source) AS model, source, p.* EXCLUDE (source_key)
FROM stored_channel_probes p JOIN sources USING (source_key);

CREATE VIEW roc_points AS
SELECT m.study, model, source AS tested_on, condition, p.threshold,
    ratio(p.false_alarms, n_real) AS fpr, ratio(p.hits, n_fake) AS tpr,
    ratio(p.hits, p.hits + p.false_alarms) AS precision
FROM stored_curves p JOIN stored_cells USING (model_key, condition_key, source_key)
JOIN models m USING (model_key) JOIN conditions USING (condition_key) JOIN sources USING (source_key);

CREATE VIEW spectra AS
SELECT s.study, source, condition, ring, (ring - 0.5) / rings / 2 AS frequency, mean, std, n, size
FROM (
    SELECT source_key, condition_key, n, size, len(p.mean) AS rings,
        generate_subscripts(p.mean, 1) AS ring, unnest(p.mean) AS mean, unnest(p.std) AS std
    FROM stored_spectra p
) JOIN sources s USING (source_key) JOIN conditions USING (condition_key);

CREATE VIEW ring_weights AS
SELECT study, model, ring, (ring - 0.5) / rings / 2 AS frequency, weight
FROM (
    SELECT model_key, len(ring_weights) AS rings, generate_subscripts(ring_weights, 1) AS ring,
        unnest(ring_weights) AS weight
    FROM stored_weights
) JOIN models USING (model_key);

CREATE VIEW training_curves AS
SELECT study, model, epoch, split::VARCHAR AS split, loss, accuracy, f1, auc, learning_rate,
    epoch = best_epoch AS kept
FROM stored_epochs JOIN models USING (model_key);
