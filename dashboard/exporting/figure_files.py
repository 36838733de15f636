"""A figure as SVG, PDF, PNG and Vega-Lite, at a size for print or for a slide."""

import html
import io
import json
import re
from dataclasses import dataclass
from functools import cached_property

import pikepdf
import vl_convert

from gengap.dashboard.charts.figure_types import Figure, Spec
from gengap.dashboard.charts.text_metrics import measure_width, wrap_text
from gengap.dashboard.exporting import grid_layout
from gengap.dashboard.exporting.presets import POINTS_PER_INCH, Preset
from gengap.dashboard.styling import spec_tree, subset
from gengap.dashboard.styling.layout import Detail

DPI = 300
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"  # vl-convert bundles the first
_SVG_ROOT = re.compile(r'<svg([^>]*?) width="([\d.]+)" height="([\d.]+)"([^>]*)>')
_SVG_NUMBERED_ID = re.compile(r'((?: id="|="url\(#)(?:gradient_|clip))(\d+)')
_SVG_TEXT = re.compile(r'<text([^>]* font-size="([\d.]+)px"[^>/]*)>(.*?)</text>')
_SVG_LINE = re.compile(r'<tspan(?:[^>]* dy="([\d.]+)")?[^>]*>(.*?)</tspan>')
_BOLD_WIDTH_FACTOR = 1.07
_VERTICAL_MARGIN = 160  # pixels above and below a plot, for its title, axis and legend
_MAX_ASPECT_RATIO = 0.62  # of a plot's height to the figure's width
_MAX_TITLE_WIDTH = 640  # pixels


@dataclass(frozen=True)
class Drawing:
    """A figure, or one part of a split grid, at the size of a preset."""

    figure: Figure
    preset: Preset
    model_note: str = ""  # names the model, as the controls of a page would
    part: grid_layout.GridPart | None = None

    @cached_property
    def spec(self) -> Spec:
        """The self-contained Vega-Lite specification."""
        width = round(self.preset.width_inches * POINTS_PER_INCH / self.preset.scale)
        spec, frames = self.figure.build_spec(width), self.figure.frames
        if self.figure.stretches:
            spec["width"] = width
            if isinstance(spec.get("height"), int):
                spec["height"] = min(
                    spec["height"], int(self.preset.max_pixels[1]) - _VERTICAL_MARGIN
                )
                if "y" in subset.list_numeric_axes(self.figure):
                    spec["height"] = min(spec["height"], round(_MAX_ASPECT_RATIO * width))
        if self.part:
            for field, labels in (("row", self.part.rows), ("column", self.part.columns)):
                for channel in spec_tree.iter_channels(spec, ("x", "y")):
                    if channel.get("field") == field:
                        spec_tree.set_domain(channel, labels)
                frames = {
                    name: frame[frame[field].isin(labels)] if field in frame else frame
                    for name, frame in frames.items()
                }
        fonts = {"labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": "normal"}
        config = {
            "font": _FONT,
            "axis": spec["config"]["axis"] | fonts | {"gridColor": "#E6E6E6"},
            "legend": spec["config"]["legend"] | fonts,
        }
        return (
            spec
            | self._build_title(min(width - 12, _MAX_TITLE_WIDTH))
            | {
                "config": spec["config"] | config,
                "background": "white",
                "description": self.figure.caption,
                "datasets": {
                    name: json.loads(frame.to_json(orient="records", double_precision=15))
                    for name, frame in frames.items()
                },
            }
        )

    @cached_property
    def scale(self) -> float:
        """Points per pixel."""
        root, preset = self._rendered[1], self.preset
        inches_per_pixel = min(
            preset.width_inches / float(root[2]), preset.max_height_inches / float(root[3])
        )
        return min(preset.scale, POINTS_PER_INCH * inches_per_pixel)

    @property
    def size_points(self) -> tuple[float, float]:
        """The printed width and height."""
        root = self._rendered[1]
        return float(root[2]) * self.scale, float(root[3]) * self.scale

    def encode(self, suffix: str) -> bytes:
        match suffix:
            case "svg":
                return _SVG_TEXT.sub(_fix_text_length, self._format_svg("pt")).encode()
            case "pdf":
                # vl-convert writes fonts in a random order; saving again makes it deterministic.
                with pikepdf.open(io.BytesIO(vl_convert.svg_to_pdf(self._format_svg()))) as pdf:
                    pdf.docinfo["/Subject"] = self.figure.caption
                    pdf.save(buffer := io.BytesIO(), deterministic_id=True)
                return buffer.getvalue()
            case "png":
                return vl_convert.svg_to_png(self._format_svg(), ppi=DPI)
        return json.dumps(self.spec, indent=1, ensure_ascii=False).encode()

    def _build_title(self, max_width: int) -> Spec:
        notes = filter(None, (self.model_note, self.figure.subtitle))
        subtitle = [line for note in notes for line in wrap_text(note, max_width, 11)]
        if not (self.figure.title or subtitle):
            return {}
        title = {
            "text": wrap_text(self.figure.title, max_width, 14.5),  # bold is wider
            "subtitle": subtitle,
            "fontSize": 13,
            "subtitleFontSize": 11,
            "subtitleColor": "#555555",
            "anchor": "start",
            "offset": 8,
        }
        return {"title": title}

    @cached_property
    def _rendered(self) -> tuple[str, re.Match[str]]:
        svg = _renumber_ids(vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[]))
        root = _SVG_ROOT.search(svg)
        assert root
        return svg, root

    def _format_svg(self, unit: str = "") -> str:
        (svg, root), (width, height) = self._rendered, self.size_points
        start_tag = f'<svg{root[1]} width="{width:.2f}{unit}" height="{height:.2f}{unit}"{root[4]}>'
        description = f"<desc>{html.escape(self.figure.caption, quote=False)}</desc>"
        return svg[: root.start()] + start_tag + description + svg[root.end() :]


def create_drawings(
    figure: Figure, preset: Preset, detail: Detail, model_note: str = ""
) -> list[Drawing]:
    """Return one drawing, or several if a grid has to be split."""
    if not figure.grid:
        return [Drawing(figure, preset, model_note)]
    parts = grid_layout.fit_grid(figure, figure.grid, preset, detail)
    return [Drawing(part.figure, preset, model_note, part) for part in parts]


def _renumber_ids(svg: str) -> str:
    """Number gradients and clip paths from 0. Vega's counters run across a whole process."""
    ids: dict[tuple[bool, str], int] = {}
    return _SVG_NUMBERED_ID.sub(
        lambda match: f"{match[1]}{ids.setdefault(('clip' in match[1], match[2]), len(ids))}", svg
    )


def _fix_text_length(element: re.Match[str]) -> str:
    """State each line's width, so that a wider fallback font is condensed and not clipped.

    Each line becomes a <text> of its own, because Firefox ignores `textLength` on a <tspan>.
    """
    attributes, font_size, content = element[1], float(element[2]), element[3]
    if re.search('font-weight="(bold|[6-9]00)"', attributes):
        font_size *= _BOLD_WIDTH_FACTOR
    lines, y = [], 0.0
    for line_height, text in _SVG_LINE.findall(content) or [("", content)]:
        y += float(line_height or 0)
        if width := measure_width(html.unescape(text), font_size):
            length = f'textLength="{width:.1f}" lengthAdjust="spacingAndGlyphs"'
            lines.append(f'<text{attributes} y="{y:g}" {length}>{text}</text>')
    return "".join(lines)
