"""The `demo`, `dashboard` and `export` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gengap import pipeline
from gengap.cli.options import Data, Database, Device, Host, Port, Replace, Trust
from gengap.dashboard import server
from gengap.pipeline.common import paths

app = typer.Typer()
Style = Annotated[
    Path | None, Option(help="A TOML file of display names, order and colours.", metavar="FILE")
]


@app.command()
def demo(
    dashboard: Annotated[bool, Option(help="Open the dashboard while it runs.")] = True,
    replace: Replace = False,
    host: Host = server.LOOPBACK,
    port: Port = None,
    device: Device = "auto",
    db: Database = None,
    data: Data = None,
) -> None:
    """Open the dashboard, and run the demo study, which needs no download."""
    if not dashboard:
        pipeline.run("built-in:demo", replace=replace, device=device, db=db, data=data)
        return
    options = [f"--device={device}", f"--data={paths.get_data_directory(data)}"]
    if replace:
        options.append("--replace")
    with server.run_demo_in_background(db, options):
        server.serve(db, host, port)


@app.command()
def dashboard(
    images: Annotated[
        list[Path] | None,
        Option(
            help="Show test images from below this directory: the one that you ran or scored.",
            metavar="DIR",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    host: Host = server.LOOPBACK,
    port: Port = None,
    trust: Trust = None,
    style: Style = None,
    db: Database = None,
) -> None:
    """Explore the stored results in a browser."""
    server.serve(db, host, port, trust or (), images or (), style)


@app.command()
def export(
    out: Annotated[Path, Option(help="The directory to write to.", metavar="DIR")],
    study: Annotated[list[str] | None, Option(help="Only this study.", metavar="NAME")] = None,
    selection: Annotated[
        Path | None, Option(help="Only the pins in this file from the Report page.", metavar="FILE")
    ] = None,
    preset: Annotated[
        str | None, Option(help="one-column, two-columns or slide.", show_default="two-columns")
    ] = None,
    export_all: Annotated[
        bool, Option("--all", help="Every figure and table, not only the report's.")
    ] = False,
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            help="Any of pdf, svg, png, vl.json, csv, tex, txt and md, separated by commas.",
            metavar="LIST",
            show_default="pdf,png,csv,tex; all with --all or --selection",
        ),
    ] = None,
    style: Style = None,
    db: Database = None,
) -> None:
    """Write an interactive HTML report, and its figures and tables."""
    from gengap.dashboard import export

    export(
        out,
        study=study or (),
        selection=selection,
        preset=preset,
        all=export_all,
        format=formats or (),
        style=style,
        db=db,
    )
