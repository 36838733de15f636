"""The entry point of `gengap`. Heavy libraries are imported only when a command needs them."""

import ctypes
import gc
import platform
import sys
from importlib import metadata
from typing import Annotated

import typer
from typer import Option

from gengap.cli import catalog, compare, dashboard, explain_fool, import_dump, output, run, score
from gengap.pipeline import GengapError

_EXIT_INTERRUPTED = 130
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of mallopt(3)

app = typer.Typer(
    help="Will this detector of synthetic images still work on a generator it has not seen?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (run, dashboard, import_dump, score, compare, explain_fool, catalog):
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gengap {metadata.version('gengap')}")
        raise typer.Exit


@app.callback()
def apply_global_options(
    debug: Annotated[
        bool, Option("--debug", help="Print full tracebacks, including those of workers.")
    ] = False,
    _version: Annotated[
        bool,
        Option("--version", help="Print the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    output.show_tracebacks.set(debug)


def main() -> None:
    _keep_freed_memory()
    gc.set_threshold(200_000)  # importing torch allocates a million objects and no garbage
    try:
        app()
    except (GengapError, OSError) as error:
        output.report_error(error)
        sys.exit(1)
    except RuntimeError as error:
        if str(error) != "Query interrupted":  # DuckDB's replacement for KeyboardInterrupt
            raise
        sys.exit(_EXIT_INTERRUPTED)
    finally:
        if "triton" not in sys.modules:  # triton would report frozen objects as leaks
            gc.freeze()  # skips the final garbage collection at exit


def _keep_freed_memory() -> None:
    """Stop glibc from returning each training step's buffers to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
