"""Traversal of a Vega-Lite specification."""

from collections.abc import Collection, Iterator

from gengap.dashboard.charts.figure_types import Spec, iter_views

COLOUR_CHANNELS = ("color", "fill", "stroke")


def iter_channels(spec: Spec, names: Collection[str] | None = None) -> Iterator[Spec]:
    """Yield the definitions of the channels in `names`, or of all, facets and tooltips included."""
    for view in iter_views(spec):
        facet = view.get("facet", {})
        channels = view.get("encoding", {}) | ({"facet": facet} if "field" in facet else facet)
        for name, definition in channels.items():
            if names is None or name in names:
                yield from (
                    definition if isinstance(definition, list) else filter(None, [definition])
                )


def is_categorical(channel: Spec) -> bool:
    return "field" in channel and channel.get("type") in ("nominal", "ordinal")


def get_domain(channel: Spec) -> list | None:
    """Return the explicit order of a channel's values, if it has one."""
    for values in ((channel.get("scale") or {}).get("domain"), channel.get("sort")):
        if isinstance(values, list):
            return values
    return None


def set_domain(channel: Spec, labels: list) -> None:
    """Restrict and order a categorical channel. Each label keeps its colour, shape or dash."""
    scale = channel.get("scale") or {}
    if isinstance(domain := scale.get("domain"), list):
        scale["domain"] = [label for label in labels if label in domain]
        if isinstance(values := scale.get("range"), list) and len(values) >= len(domain):
            scale["range"] = [values[domain.index(label)] for label in scale["domain"]]
    else:
        channel["sort"] = labels
