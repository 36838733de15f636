"""The `score` and `calibrate` commands."""

import os
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Annotated, Literal, cast

import typer
from typer import Argument, Option

from gengap import pipeline
from gengap.cli.options import (
    Database,
    Device,
    ManifestRoles,
    ModelOrDefault,
    One,
    Trust,
    parse_roles,
)
from gengap.pipeline.common import console

app = typer.Typer()


@app.command()
def score(
    paths: Annotated[
        list[str] | None,
        Argument(
            help="Image files, directories, manifests or archives. With - or no argument, one "
            "path per line is read from standard input.",
            show_default=False,
        ),
    ] = None,
    model: ModelOrDefault = None,
    at: Annotated[
        Path | None,
        Option(help="Use the model and threshold that `calibrate` wrote.", metavar="POINT.JSON"),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Flag from this probability.", show_default="the model's own")
    ] = None,
    trust: Trust = None,
    device: Device = "auto",
    db: Database = None,
) -> None:
    """Score images, as CSV on standard output. Rows are written as they are ready."""
    reads_stdin = not paths or paths == ["-"]
    if not paths and sys.stdin.isatty():
        raise pipeline.GengapError("Name image files or directories, or pipe in a list of paths.")
    import pandas as pd

    from gengap.pipeline.commands.score import load_batch_scorer
    from gengap.pipeline.common.csv_writer import write_csv
    from gengap.pipeline.readers import streams

    image_count = None if reads_stdin else streams.count_images(paths or ())
    batch_scorer = load_batch_scorer(model, at, threshold, trust=trust or (), device=device, db=db)
    columns = list(batch_scorer.column_types)
    write_csv(pd.DataFrame(columns=columns), sys.stdout)
    stdin = cast("BufferedReader", sys.stdin.buffer) if reads_stdin else None
    # On a terminal, a progress bar would be drawn through the rows.
    with console.show_progress("Scoring", image_count, hidden=sys.stdout.isatty()) as advance:
        for path_batch in _iter_path_batches(stdin) if stdin else [paths or ()]:
            for rows in batch_scorer.iter_rows(path_batch):
                write_csv(
                    pd.DataFrame(rows, columns=columns, dtype=object), sys.stdout, header=False
                )
                advance(len(rows))
    batch_scorer.print_warnings()
    if not batch_scorer.image_count:
        raise pipeline.GengapError("Standard input held no path.")
    if batch_scorer.unreadable_count:
        console.print_message(
            f"{batch_scorer.unreadable_count:,} of {batch_scorer.image_count:,} files could not be "
            "read; see the error column."
        )
        raise typer.Exit(int(batch_scorer.unreadable_count == batch_scorer.image_count))


def _iter_path_batches(stream: BufferedReader) -> Iterator[list[str]]:
    """Yield the complete lines of each read, so that a slow writer gets its rows immediately."""
    partial_line = b""
    while chunk := stream.read1(1 << 16):
        if b"\0" in chunk:
            raise pipeline.GengapError(
                "Standard input holds a zero byte, as from `find -print0` or in UTF-16. Give one "
                "path per line, as plain text."
            )
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        yield _decode_paths(lines)
    yield _decode_paths([partial_line])


def _decode_paths(lines: list[bytes]) -> list[str]:
    return [path for line in lines if (path := os.fsdecode(line).removesuffix("\r"))]


@app.command()
def calibrate(
    false_alarms: Annotated[
        float, Option(help="The target false positive rate (FPR), such as 0.01.", metavar="RATE")
    ],
    photos: Annotated[
        list[str] | None,
        Argument(
            help="Real images like those to be scored, in any layout that `run` reads, or score "
            "files. Fakes among them measure the TPR.",
            show_default="the stored scores of --model",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write this file for `score --at`.", metavar="POINT.JSON")
    ] = None,
    model: ModelOrDefault = None,
    one: One = None,
    role: ManifestRoles = None,
    scale: Annotated[
        Literal["logit", "probability", "percent", "log-probability"] | None,
        Option(help="The scale of a score file's scores."),
    ] = None,
    larger: Annotated[
        Literal["fake", "real"] | None,
        Option(help="The class that larger scores in a score file indicate."),
    ] = None,
    trust: Trust = None,
    device: Device = "auto",
    db: Database = None,
) -> None:
    """Set a model's threshold for a target FPR, on your own images or on scores."""
    pipeline.calibrate(
        photos or (),
        false_alarms=false_alarms,
        model=model,
        out=out,
        one=one,
        roles=parse_roles(role),
        scale=scale,
        larger=larger,
        trust=trust or (),
        device=device,
        db=db,
    )
    if out:
        console.print_message(f"Wrote {out}.")
