"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from gengap.pipeline import GengapError

Database = Annotated[
    Path | None,
    Option(
        "--db", help="The database.", show_default="$GENGAP_DB, or results.duckdb", metavar="FILE"
    ),
]
Data = Annotated[
    Path | None,
    Option(
        help="The directory of the built-in studies' data sets.",
        show_default="$GENGAP_DATA, or your user data directory",
        metavar="DIR",
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Limit = Annotated[
    int | None,
    Option(min=1, help="The maximum number of images per source and split, for a quick trial."),
]
One = Annotated[Literal["real", "fake"] | None, Option(help="What 1 means in a 0/1 label column.")]
Replace = Annotated[bool, Option("--replace", help="Discard the stored study of this name.")]
Trust = Annotated[
    list[str] | None,
    Option(help="Allow a stored model or generator to import this code.", metavar="MODULE:CLASS"),
]
Host = Annotated[
    str, Option(help="The address to listen on. All but loopback expose your results to others.")
]
Port = Annotated[int | None, Option(min=1, max=65535, show_default="8501, or the next free one")]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON on standard output.")]
ManifestRoles = Annotated[
    list[str] | None,
    Option(
        "--role",
        help="The role of a manifest column, such as model=source or subset=ignore.",
        metavar="COLUMN=ROLE",
    ),
]
ModelOrDefault = Annotated[
    str | None,
    Option(
        help="An id from `gengap list`, released:NAME, hf:OWNER/NAME, onnx:FILE or MODULE:CLASS.",
        show_default="released:scout",
    ),
]


def split_names(text: str | None) -> list[str] | None:
    """Split a comma-separated option value."""
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def parse_roles(assignments: list[str] | None) -> dict[str, str]:
    """Convert `--role COLUMN=ROLE` values to a mapping from column name to role."""
    roles = {}
    for assignment in assignments or ():
        column, _, role = assignment.rpartition("=")
        if not column:
            raise GengapError(
                f"--role takes COLUMN=ROLE, such as model=source, not '{assignment}'."
            )
        roles[column] = role
    return roles
