"""The `run`, `evaluate`, `audit` and `new` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gengap import pipeline
from gengap.cli.options import (
    AsJson,
    Data,
    Database,
    Device,
    Limit,
    ManifestRoles,
    One,
    Replace,
    Trust,
    parse_roles,
    split_names,
)
from gengap.cli.output import print_json
from gengap.pipeline.common import console

app = typer.Typer()
Scheduler = Annotated[
    str | None, Option(help="Send the jobs to this Dask scheduler.", metavar="ADDRESS")
]


@app.command()
def run(
    study: Annotated[
        str,
        Argument(
            help="A built-in study, a TOML file, or a directory, archive or manifest of images."
        ),
    ],
    name: Annotated[str | None, Option(help="The name of the stored study.")] = None,
    detectors: Annotated[
        str | None, Option(help="Only these detectors, such as spectral,small-cnn.")
    ] = None,
    train_on: Annotated[
        str | None,
        Option(
            help="each, all, leave-one-out, leave-one-real-out, or generator names; "
            "nearest+bilinear trains on both."
        ),
    ] = None,
    conditions: Annotated[
        str | None, Option(help="The test conditions, such as jpeg:75,web.")
    ] = None,
    match: Annotated[
        bool | None, Option(help="Remove shortcuts of format and size.", show_default="match")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="The number of training seeds.")] = None,
    limit: Limit = None,
    one: One = None,
    role: ManifestRoles = None,
    replace: Replace = False,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    db: Database = None,
    data: Data = None,
) -> None:
    """Train and test detectors, and store the results."""
    metrics = pipeline.run(
        study,
        name=name,
        detectors=split_names(detectors),
        train_on=split_names(train_on),
        conditions=split_names(conditions),
        match=match,
        seeds=seeds,
        limit=limit,
        one=one,
        roles=parse_roles(role),
        replace=replace,
        scheduler=scheduler,
        device=device,
        db=db,
        data=data,
    )
    if as_json:
        print_json("metrics", metrics)


@app.command()
def evaluate(
    path: Annotated[str, Argument(help="A directory, archive or manifest of new images.")],
    study: Annotated[str, Option(help="The stored study whose models to test.")],
    name: Annotated[str | None, Option(help="The name of the new source.")] = None,
    real: Annotated[bool, Option("--real", help="Treat unlabelled images as real.")] = False,
    against: Annotated[str | None, Option(help="The stored real source to compare with.")] = None,
    limit: Limit = None,
    one: One = None,
    role: ManifestRoles = None,
    trust: Trust = None,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    db: Database = None,
    data: Data = None,
) -> None:
    """Test stored models on a new generator or camera, without training."""
    metrics = pipeline.evaluate(
        path,
        study=study,
        name=name,
        real=real,
        against=against,
        limit=limit,
        one=one,
        roles=parse_roles(role),
        trust=trust or (),
        scheduler=scheduler,
        device=device,
        db=db,
        data=data,
    )
    if as_json:
        print_json("metrics", metrics)


@app.command()
def audit(
    path: Annotated[str, Argument(help="Any input that `run` accepts.")],
    as_json: AsJson = False,
    limit: Limit = None,
    one: One = None,
    role: ManifestRoles = None,
    data: Data = None,
) -> None:
    """Find shortcuts and leaks in a data set."""
    from gengap.pipeline.data.audit import merge_findings_by_kind

    findings = pipeline.audit(path, limit=limit, one=one, roles=parse_roles(role), data=data)
    if as_json:
        print_json("findings", findings)
        return
    sorted_findings = findings.sort_values("severity", ascending=False, kind="stable")
    rows = (
        (finding.severity, finding.kind, finding.message)
        for finding in merge_findings_by_kind(list(sorted_findings.itertuples()))
    )
    console.print_table(("severity", "kind", "message"), rows, console.stdout_console)


@app.command()
def new(
    file: Path,
    template: Annotated[str, Option("--from", help="The built-in study to copy.")] = "demo",
) -> None:
    """Write a commented copy of a built-in study, to edit."""
    study_path = pipeline.new(file, template)
    console.print_message(f"Wrote {study_path}. Edit it, then: gengap run {study_path}")
