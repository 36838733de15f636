"""What the report says about a study in words."""

from dataclasses import dataclass

from gengap.dashboard.exporting import contents, methods
from gengap.dashboard.figures import classes, data, hidden_channel, overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal
from gengap.pipeline.store import queries
from gengap.pipeline.store.share import NUMERIC_AUDIT_KINDS


@dataclass(frozen=True)
class StudyText:
    title: str
    notes: str
    answers: list[str]  # the main one first
    badges: list[str]  # facts that qualify the first answer
    matching: str
    audit_summary: str
    audit_problems: list[str]
    methods: list[str]


def describe_study(context: Context) -> StudyText:
    study = context.results.get_study(context.study)
    findings = queries.get_audit_findings(context.results, context.study)
    answers = list(
        filter(None, (classes.summarize_study(context), hidden_channel.summarize_study(context)))
    )
    badges: list[str] = []
    if len(context.cells):
        leader, leader_badges = overview.summarize_leader(context)
        if answers and contents.is_class_or_channel_study(context):
            answers.append(leader)
        else:
            answers, badges = [leader, *answers], leader_badges
    problems = filter_equal(findings, severity="problem")
    problems = problems.assign(
        message=list(map(_remove_file_names, problems["kind"], problems["message"], strict=True))
    )
    return StudyText(
        title=study["title"] or context.study,
        notes=study["notes"] or "",
        answers=answers,
        badges=badges,
        matching=data.describe_matching(context) or "",
        audit_summary=data.summarize_audit(context),
        audit_problems=[finding.message for finding in data.merge_findings(problems)],
        methods=methods.list_paragraphs(context),
    )


def _remove_file_names(kind: str, message: str) -> str:
    """Cut an audit message where `gengap share` does: file names follow the colon."""
    summary, colon, _ = message.partition(": ")
    return f"{summary}." if colon and kind not in NUMERIC_AUDIT_KINDS else message
