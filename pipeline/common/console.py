"""Messages, tables and progress bars. They go to standard error by default."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

# Markup is disabled because messages contain user-supplied file and source names.
stderr_console = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout_console = Console(markup=False, emoji=False, highlight=False)  # for a command's result


def print_message(message: str, style: str | None = None) -> None:
    stderr_console.print(message, style=style, soft_wrap=True)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    target_console: Console = stderr_console,
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else str(cell) for cell in row))
    if not target_console.is_terminal:
        target_console.width = 240  # do not wrap cells in a log file or a pipe
    target_console.print(table)


@contextmanager
def show_progress(
    label: str, total: int | None, *, hidden: bool = False
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal, and yield a function that advances it by a step count."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    hidden = (
        hidden
        or stderr_console.quiet
        or not (stderr_console.is_terminal or stderr_console.is_jupyter)
    )
    with Progress(
        *columns, console=stderr_console, transient=True, disable=hidden, redirect_stdout=False
    ) as progress:
        task = progress.add_task(label, total=total)
        yield lambda step_count: progress.advance(task, step_count)
