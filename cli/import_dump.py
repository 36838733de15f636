"""The `import` and `dump` commands, which exchange images and scores with other tools."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from gengap import pipeline
from gengap.cli.options import (
    AsJson,
    Data,
    Database,
    Device,
    One,
    Replace,
    Trust,
    parse_roles,
    split_names,
)
from gengap.cli.output import print_json

app = typer.Typer()

_ROLE_HELP = (
    "The role of a column, such as model=source: path, directory, truth, score, top_class, source, "
    "group, kind, against, split, condition, detector, trained_on, seed, epoch, slice or ignore."
)


@app.command("import")
def import_scores(
    files: Annotated[list[Path], Argument(help="Score files, and any manifests of their images.")],
    name: Annotated[
        str | None, Option(help="The study's name; with --into, the detector's.")
    ] = None,
    into: Annotated[str | None, Option(help="The stored study whose images were scored.")] = None,
    curves_for: Annotated[
        str | None,
        Option(help="Store the files as this model's training log; needs --into.", metavar="MODEL"),
    ] = None,
    detector: Annotated[str | None, Option(help="The name of the detector that scored.")] = None,
    columns: Annotated[str | None, Option(help="Only these score columns, such as a,b.")] = None,
    role: Annotated[list[str] | None, Option(help=_ROLE_HELP, metavar="COLUMN=ROLE")] = None,
    scale: Annotated[
        Literal["logit", "probability", "percent", "log-probability"] | None,
        Option(help="The scale of the scores.", show_default="from the column's name or values"),
    ] = None,
    larger: Annotated[
        Literal["fake", "real"] | None,
        Option(
            help="The class that a larger score means.",
            show_default="fake, or as its column is named",
        ),
    ] = None,
    one: One = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out rows with an empty score.")
    ] = False,
    replace: Replace = False,
    as_json: AsJson = False,
    db: Database = None,
) -> None:
    """Store the scores or the training log of an external detector."""
    rows = pipeline.import_scores(
        files,
        name=name,
        into=into,
        curves_for=curves_for,
        detector=detector,
        columns=split_names(columns) or (),
        roles=parse_roles(role),
        scale=scale,
        larger=larger,
        one=one,
        skip_missing=skip_missing,
        replace=replace,
        db=db,
    )
    if as_json:
        print_json("metrics" if curves_for is None else "training_curves", rows)


@app.command()
def dump(
    study: str,
    out: Annotated[Path, Option(help="A new or empty directory.", metavar="DIR")],
    valid: Annotated[bool, Option("--valid", help="Also write the valid split.")] = False,
    trust: Trust = None,
    device: Device = "auto",
    db: Database = None,
    data: Data = None,
) -> None:
    """Write a study's test images as PNG files, for another tool to score."""
    pipeline.dump(study, out, valid=valid, trust=trust or (), device=device, db=db, data=data)
