"""Column roles, and score files as spreadsheets save them."""

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.score_import.score_table import has_score_column
from tests.helpers.score_files import (
    NAMES,
    PROBABILITIES,
    SCORES_CSV,
    TRUTH,
    compute_aucs,
    make_table,
    read_scores,
    write_tables,
)

SEMICOLONS = (
    SCORES_CSV.replace(",", ";").replace(".5", ",5").replace(".25", ",25").replace(".75", ",75")
)
DIALECTS = {
    "clean": SCORES_CSV,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": SCORES_CSV.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + SCORES_CSV.replace("\n", "\r\n"),
    "letter case": SCORES_CSV.replace(
        "path,source,label,logit", "Path, Source ,LABEL,Logit"
    ).replace("real", "Real"),
    "empty rows": SCORES_CSV.replace("\nb/1", "\n\n,,,\nb/1") + "\n\n",
    "title": "Scores of May, by path\n\n" + SCORES_CSV,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "quoted decimal commas": "\n".join(
        '"' + row.replace(";", '","') + '"' for row in SEMICOLONS.splitlines()
    ),
    "trailing separators": SCORES_CSV.replace("\n", ",,\n"),
    "backslashes": SCORES_CSV.replace("/", "\\"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_csv_dialect_gives_the_same_rows(dialect):
    rows = read_scores(DIALECTS[dialect])
    assert compute_aucs(rows) == {("study", "sdxl"): 0.75}
    assert rows["logit"].tolist() == [-2.5, 0.25, 1.5, -0.75]
    assert rows.loc[0, ["image", "source"]].tolist() == ["a/1.png", "camera"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SCORES_CSV.replace("0.25", ""), "row 3: no score"),
        (SCORES_CSV.replace("0.25", "NaN"), "row 3: no score"),
        (
            "Title\n\n" + SCORES_CSV.replace("\nb/1", "\n\nb/1").replace("1.5", "high"),
            "row 7.*'high'",
        ),
        (SCORES_CSV.replace("0.25", "0,25"), "row 3 has more cells"),
        (SCORES_CSV.replace("0.25", '"1,250"'), "one decimal mark"),
        (SCORES_CSV.replace("a/2", "a/1"), "scored more than once"),
        (SCORES_CSV.replace("logit", "probability"), "row 2.*probability from 0 to 1"),
        (SCORES_CSV.replace("camera,real", "camera,0").replace("fake", "1"), "--one fake"),
        ("path,score\na.png,0.5\n", "real or fake"),
        ("path,label,score\na,real,3\nb,fake,97\n", "--scale logit"),
        ("path,label,x,y\na,real,(2.5),-1.5\nb,fake,(0.5),1.5\n", "row 2.*'x'.*a number"),
        ("path,label\na.png,real\n", "no column holds scores"),
        ("label,score\nreal,0.5\n", "--role COLUMN=path"),
        ("x,y\n1,2\n", "no header row"),
        ("path,label,logit\n", "no rows"),
        (SCORES_CSV.replace("a/2", '"a/2'), "quote in row 3 is never closed"),
        (SCORES_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_file_names_the_cause_and_stores_nothing(db, text, cause):
    with pytest.raises(GengapError, match=cause):
        pipeline.import_scores(write_tables(text))
    assert not db.exists()


ROLE_CASES = {
    "a model named real": (
        {"path": NAMES, "model": ["real", "real", "x", "x"], "score": PROBABILITIES, "seed": -1},
        {},
    ),
    "generation seeds": (make_table(seed=["", "", 7, 2**40], score=PROBABILITIES), {}),
    "a directory and a file": ({"dir": TRUTH, "file": list("1212"), "score": PROBABILITIES}, {}),
    "an id": ({"id": range(4), "label": TRUTH, "score": PROBABILITIES}, {}),
    "unknown names": (
        {"Bild": NAMES, "Wahrheit": TRUTH, "score": PROBABILITIES[::-1], "Wert": PROBABILITIES},
        {"roles": {"bild": "path", "Wahrheit": "truth", "Wert": "score"}},
    ),
}


@pytest.mark.parametrize("case", ROLE_CASES)
def test_roles_give_the_expected_auc(case):
    table, options = ROLE_CASES[case]
    assert list(compute_aucs(read_scores(table, **options)).values()) == [0.75]


def test_source_beside_generator_needs_a_role():
    table = make_table(score=PROBABILITIES, source=list("wxwx"), generator=["", "", "gan", "gan"])
    with pytest.raises(GengapError, match="--role generator=source"):
        read_scores(table)
    assert compute_aucs(read_scores(table, roles={"generator": "source"})) == {
        ("study", "gan"): 0.75
    }


def test_spellings_of_one_name_are_one_source_or_group():
    table = make_table(
        label=["0.0e+00", "0", "1,0", "TRUE"],
        source=["Camera.", "camera", "Caf\xe9", "Cafe\u0301"],
        group=["a", "A", "\xe9", "e\u0301"],
        score=PROBABILITIES,
    )
    rows = read_scores(table, one="fake")
    assert compute_aucs(rows) == {("study", "Caf\xe9"): 0.75}
    assert rows[["source", "group"]].nunique().tolist() == [2, 3]


def test_only_a_score_name_or_role_marks_a_score_file():
    scores, manifest = write_tables(SCORES_CSV, make_table(fake=[0, 0, 1, 1], cfg=PROBABILITIES))
    assert has_score_column(scores) and not has_score_column(manifest)
    assert has_score_column(manifest, {"cfg": "score"})
