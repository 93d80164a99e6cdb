"""index.html: a self-contained page that makes no network request."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from ccsn_analysis.figures.common.export import ExportedPlot
from ccsn_analysis.metrics.evaluation import Evaluation
from ccsn_analysis.report.tables import build_tables
from ccsn_analysis.stats.background import MIN_FALSE_POSITIVES, count_required_rows
from ccsn_analysis.stats.time_slides import BLOCK_COUNT
from ccsn_schema import __version__
from ccsn_schema.utils.console import format_power_of_ten


def render_page(study: Evaluation, figures: list[ExportedPlot]) -> str:
    environment = Environment(
        loader=PackageLoader("ccsn_analysis", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda content: b64encode(content).decode(), "power_of_ten": format_power_of_ten}
    return environment.get_template("page.html").render(
        study=study,
        dataset_names=list(dict.fromkeys(table.dataset for table in study.tables)),
        tables=build_tables(study),
        figures=figures,
        fallback_datasets=[
            name for name, each in study.datasets.items() if each[0].operating_fpr != study.requested_fpr
        ],
        required_noise_rows=count_required_rows(study.requested_fpr),
        min_false_positives=MIN_FALSE_POSITIVES,
        block_count=BLOCK_COUNT,
        version=__version__,
    )
