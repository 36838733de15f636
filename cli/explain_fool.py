"""The `explain` and `fool` commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gengap import pipeline
from gengap.cli.options import Database, Device, ModelOrDefault, Trust
from gengap.pipeline.common import console

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


@app.command()
def explain(
    image: Path,
    out: Annotated[Path, Option(help="The directory for the PNG files.", metavar="DIR")],
    model: ModelOrDefault = None,
    target: Annotated[
        str | None,
        Option("--class", help="The class to explain.", show_default="the predicted class"),
    ] = None,
    loss: Annotated[
        bool, Option("--loss", help="Explain that class's loss, not its score.")
    ] = False,
    trust: Trust = None,
    device: Device = "auto",
    db: Database = None,
) -> None:
    """Draw the saliency, Grad-CAM and frequency maps of a model's verdict on an image."""
    maps = pipeline.explain(
        image,
        model=model,
        out=out,
        target=target,
        loss=loss,
        trust=trust or (),
        device=device,
        db=db,
    )
    console.print_table(list(maps.columns), maps.itertuples(index=False))


@app.command()
def fool(
    to: Annotated[str, Option(help="real, fake or a class's name.", metavar="CLASS")],
    out: Annotated[Path, Option(help="A .png file; for several images, a directory.")],
    images: Annotated[list[Path] | None, Argument(help="Image files or directories.")] = None,
    model: ModelOrDefault = None,
    noise: Annotated[bool, Option("--noise", help="Start from noise, not an image.")] = False,
    confidence: Annotated[float, Option(help="Stop at this confidence in the class.")] = 0.9,
    budget: Annotated[
        int | None, Option(help="Use PGD with this epsilon, in steps of 1/255.")
    ] = None,
    steps: Annotated[int, Option(help="The maximum number of steps.")] = 200,
    step_size: Annotated[
        float | None,
        Option(
            help="The maximum step, in steps of 1/255.",
            show_default="2, rising to 32; or a quarter of --budget",
        ),
    ] = None,
    pull: Annotated[
        float, Option(help="The weight of the L2 penalty on the perturbation.")
    ] = 0.001,
    seed: Annotated[int, Option(min=0, help="The seed of the noise image.")] = 0,
    trust: Trust = None,
    device: Device = "auto",
    db: Database = None,
) -> None:
    """Perturb images until a model assigns them a class. Exits with 1 unless all succeed."""
    from gengap.pipeline.common.csv_writer import write_csv

    if bool(images) == noise:
        raise pipeline.GengapError("Give either images or --noise to start from.")
    table = pipeline.fool(
        images or None,
        model=model,
        to=to,
        out=out,
        confidence=confidence,
        budget=budget,
        steps=steps,
        step_size=step_size,
        pull=pull,
        seed=seed,
        trust=trust or (),
        device=device,
        db=db,
    )
    write_csv(table, sys.stdout)
    raise typer.Exit(0 if _report_attacks(table, confidence) else 1)


def _report_attacks(table: pd.DataFrame, confidence: float) -> bool:
    """Print a summary of the rows of `fool`, and return whether every attack succeeded."""
    already_count = int((table["already"] == 1).sum())
    error_count = int((table["error"] != "").sum())
    attacked_count = len(table) - already_count - error_count
    fooled_count = int(table["fooled"].sum())
    failed_count = attacked_count - fooled_count
    after_jpeg_count = int((table["fooled_after_jpeg"] == 1).sum())
    low_confidence_count = int((table["fooled"] & (table["reached"] != 1)).sum())
    console.print_message(
        f"Fooled on {fooled_count:,} of {attacked_count:,}; after JPEG 75 on {after_jpeg_count:,}."
    )
    if already_count:
        console.print_message(f"The model gave {already_count:,} more that class already.")
    for count, problem in (
        (error_count, "more could not be tried; see the error column"),
        (low_confidence_count, f"changed class, but fell short of a confidence of {confidence:g}"),
    ):
        if count:
            console.print_message(f"{count:,} {problem}.", "yellow")
    if failed_count:
        console.print_message(f"Not fooled on {failed_count:,}.", "yellow")
    if low_confidence_count or failed_count:
        console.print_message(
            "The best attempts were written. Try more --steps, a larger --budget or less --pull."
        )
    return not (low_confidence_count or failed_count or error_count)
