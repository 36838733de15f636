"""The `list`, `remove`, `share` and `cache` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gengap import pipeline
from gengap.cli.options import Database
from gengap.pipeline.common import console, paths

app = typer.Typer()


@app.command("list")
def list_studies(db: Database = None) -> None:
    """List the stored studies and their models."""
    studies, models = pipeline.stored_studies(db=db), pipeline.stored_models(db=db)
    if studies.empty:
        console.print_message("The database contains no study yet. `gengap demo` adds one.")
        return
    for table, columns in (
        (studies, ["study", "title", "sources", "models", "updated"]),
        (models, ["model", "method", "seed"]),
    ):
        console.print_table(columns, table[columns].itertuples(index=False), console.stdout_console)


@app.command()
def remove(name: str, db: Database = None) -> None:
    """Delete a study from the database."""
    pipeline.remove(name, db=db)
    console.print_message(f"Removed '{name}'.")


@app.command()
def share(
    out: Annotated[Path, Option(help="The database file to write.", metavar="FILE")],
    keep_pixels: Annotated[
        list[str] | None, Option(help="Keep this study's example images.", metavar="STUDY")
    ] = None,
    slim: Annotated[
        list[str] | None,
        Option(
            help="Drop this study's weights, and all scores except the headline condition's.",
            metavar="STUDY",
        ),
    ] = None,
    drop_weights: Annotated[
        list[str] | None,
        Option(help="Drop this study's weights; keep its scores.", metavar="STUDY"),
    ] = None,
    keep_whole: Annotated[
        list[str] | None, Option(help="Keep this model's weights and scores.", metavar="MODEL")
    ] = None,
    db: Database = None,
) -> None:
    """Copy the database without pixels, paths or file names."""
    copy_path = pipeline.share(
        out,
        keep_pixels=keep_pixels or (),
        slim=slim or (),
        drop_weights=drop_weights or (),
        keep_whole=keep_whole or (),
        db=db,
    )
    console.print_message(f"Wrote {copy_path}.")


@app.command("cache")
def show_cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete the cache entries. Results are kept.")
    ] = False,
    kind: Annotated[list[str] | None, Option(help="Only this kind of cache entry.")] = None,
) -> None:
    """Show the size of the cache, or clear it."""
    entries = (pipeline.clear_cache if clear else pipeline.cache_size)(kind or ())
    rows = (
        (entry.kind, f"{entry.files:,}", f"{entry.bytes / 1e6:,.1f}")
        for entry in entries.itertuples()
    )
    console.print_table(("kind", "files", "MB"), rows, console.stdout_console)
    total = f"{entries['bytes'].sum() / 1e6:,.1f} MB in {paths.get_cache_directory()}"
    console.stdout_console.print(f"Cleared {total}." if clear else f"{total}.", soft_wrap=True)
