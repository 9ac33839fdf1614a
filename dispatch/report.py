"""One self-contained HTML page about a dispatch."""

from pathlib import Path

import jinja2
from plotly.io.json import to_json_plotly  # type: ignore[import-untyped]
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from ..device_model.files import written_whole
from ..device_model.timeline.figures import size_text
from . import charts, summary
from .trials import Trial


def write_report(path: Path, title: str, trial: Trial) -> None:
    timeline, load = trial.timeline, trial.load_per_expert
    assert timeline, "a report needs the checks"
    rank = charts.last_rank(timeline)
    figures = {
        "traffic": charts.traffic(timeline),
        "load": charts.load(load, trial.tiling.topology),
        "overview": charts.overview(timeline),
        "cores": charts.cores(timeline, rank),
    }
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    ).render(
        title=title,
        trial=trial,
        timeline=timeline,
        verdict=summary.verdict(trial).splitlines(),
        facts=summary.facts(trial),
        basis=summary.basis_text(timeline),
        usage=summary.usage_by_unit(timeline),
        mean_share=summary.mean_share,
        size_text=size_text,
        skew=load.max() / load.mean() if load.any() else 1,
        last_rank=rank,
        figures=to_json_plotly(figures, engine="json"),
        plotly=get_plotlyjs(),
    )
    with written_whole(path) as stream:
        stream.write(page.encode(errors="replace"))
