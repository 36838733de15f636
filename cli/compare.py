"""The `compare` command."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gengap import pipeline
from gengap.cli.options import AsJson, Database
from gengap.cli.output import report_error
from gengap.pipeline.common import console
from gengap.pipeline.common.errors import format_truncated_list

if TYPE_CHECKING:
    from gengap.pipeline.commands.compare import Comparison

app = typer.Typer()
_EXIT_WORSE, _EXIT_INCONCLUSIVE = 1, 2
_NUMBER_FORMATS = {"auc": ".3f", "tpr": ".1%", "fpr": ".1%"}
_HEADER = ("condition", "metric", "source", "n", "old", "new", "change (95%)", "adjusted p", "")


@app.command()
def compare(
    old: Annotated[str, Argument(help="The deployed model's id, as `gengap list` shows it.")],
    new: Annotated[str, Argument(help="The id of the model that is to replace it.")],
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse",
            help="Exit with 1 if a metric is worse, and with 2 if the data cannot tell.",
        ),
    ] = False,
    margin: Annotated[
        float, Option(help="The largest tolerated change: 0.01 of AUC, or 1 point of a rate.")
    ] = 0.01,
    false_alarms: Annotated[
        float | None,
        Option(
            help="Compare each model at its own threshold for this FPR, such as 0.01.",
            show_default="the stored thresholds",
            metavar="RATE",
        ),
    ] = None,
    as_json: AsJson = False,
    db: Database = None,
) -> None:
    """Compare two stored models on the same images. Exits with 2 if they cannot be compared."""
    try:
        comparison = pipeline.compare(old, new, margin=margin, false_alarms=false_alarms, db=db)
    except (pipeline.GengapError, OSError) as error:
        report_error(error)
        raise typer.Exit(_EXIT_INCONCLUSIVE) from error
    if as_json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        _print_table(comparison)
        _print_conclusion(comparison)
    for reason in comparison.inconclusive_reasons:
        console.print_message(reason, "yellow")
    if fail_if_worse and not comparison.passed:
        raise typer.Exit(_EXIT_WORSE if comparison.worse else _EXIT_INCONCLUSIVE)


def _print_table(comparison: Comparison) -> None:
    lines = []
    for row in comparison.rows.fillna({"source": "(mean)"}).itertuples():
        spec = _NUMBER_FORMATS[row.metric]
        interval = f"{row.difference_low:+{spec}} to {row.difference_high:+{spec}}"
        lines.append(
            (
                *(row.condition, row.metric.upper(), row.source, f"{row.n:,}"),
                *(f"{row.old:{spec}}", f"{row.new:{spec}}"),
                f"{row.difference:+{spec}} ({interval})",
                f"{row.p_holm:.2g}",
                "" if row.verdict == "same" else row.verdict,
            )
        )
    console.print_table(_HEADER, lines, console.stdout_console)
    if len(comparison.left_out):
        names = (f"{row.source} ({row.condition})" for row in comparison.left_out.itertuples())
        console.print_message(
            f"Not compared, for lack of common scores: {format_truncated_list(names, 8)}.", "yellow"
        )


def _print_conclusion(comparison: Comparison) -> None:
    from gengap.pipeline.commands.compare import describe_row

    old, new, rows = comparison.old, comparison.new, comparison.rows
    criterion = f"(a significant regression of more than {comparison.margin:g})"
    if comparison.worse:
        regressions = map(describe_row, rows[rows["verdict"] == "worse"].itertuples())
        conclusion = (
            f"{new} is worse than {old} {criterion} in {format_truncated_list(regressions)}."
        )
    elif comparison.passed:
        conclusion = f"{new} is not worse than {old} {criterion} in any metric."
    else:
        conclusion = f"Inconclusive: the data cannot show whether {new} is worse than {old}."
    if comparison.false_alarms is not None:
        conclusion += f" Each threshold was set for an FPR of {100 * comparison.false_alarms:.3g}%."
    console.stdout_console.print(conclusion, soft_wrap=True)
