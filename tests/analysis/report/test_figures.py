"""The values and the appearance of individual figures."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy import special, stats

from ccsn_analysis.figures import d50, efficiency_distance, efficiency_snr, learning, roc, snr50
from ccsn_analysis.figures.common.export import export_plot
from ccsn_analysis.figures.common.layout import create_panels, format_log_axis
from ccsn_analysis.figures.common.style import Appearance, apply_style, get_label
from ccsn_analysis.metrics.evaluation import evaluate_inputs
from ccsn_schema.utils.errors import CcsnError
from tests.support.reports import read_records
from tests.support.synthetic_scores import GLITCHES, edit_manifest, make_dataset, write_score_file


def draw_plot(module, *paths, **appearance):
    study = evaluate_inputs(paths)
    with apply_style(study, Appearance(**appearance)):
        [plot] = module.plots(study)
    return plot


def get_texts(labels):
    return [label.get_text() for label in labels]


def test_distance_efficiency_matches_truth_with_rejected_draws(tmp_path):
    data = make_dataset("cut", rows=60_000, families={"one": 1.0}, min_snr=5, orientation=1.5)
    plot = draw_plot(efficiency_distance, write_score_file(tmp_path, data, "m", score=data.params["label"]))
    points = [(row["distance_kpc"], row["efficiency"]) for row in plot.records if row["curve"] == "m"]
    distance_kpc, efficiency = np.transpose(points)
    assert len(points) > 10
    np.testing.assert_allclose(efficiency, special.ndtr(np.log(200 / distance_kpc) / 1.5), atol=0.04)


def test_snr50_figure_has_limits_and_common_mean_for_every_model(run, tmp_path):
    data = make_dataset("test", rows=3000, families={"easy": 1.0, "medium": 4.0, "hard": 6.0}, min_snr=5)
    files = [write_score_file(tmp_path, data, name, scale) for name, scale in (("good", 1), ("poor", 5))]
    run("analyze", "report", *files, "--out", tmp_path / "report")
    records = {(row["model"], row["family"]): row for row in read_records(tmp_path / "report/snr50-test.csv")}
    unit_snr50 = stats.norm.isf(1e-2)
    for family, true_snr50, max_limit in (("easy", unit_snr50, 6), ("Mean", 24 ** (1 / 3) * unit_snr50, 11)):
        assert ("good", family) in records
        limit = records["good", family]
        assert limit["snr50"] == limit["low"] == "" and true_snr50 < float(limit["high"]) < max_limit
    for model, scale in (("good", 1), ("poor", 5)):
        mean = records[model, "Mean of 2 common"]
        assert float(mean["low"]) < scale * 24**0.5 * unit_snr50 < float(mean["high"])


def test_figures_use_readable_names_and_column_width(tmp_path):
    credit = {"family": "andresen2019", "credit": "Andresen et al. 2019, doi:10.1093/mnras/stz990"}
    data = make_dataset("test2", families={"andresen2019": 1.0, "mine": 2.0})
    file = write_score_file(tmp_path, edit_manifest(data, lambda manifest: manifest.update(credits=[credit])), "m")
    figure = draw_plot(snr50, file, labels={"mine": "This work"}).figure
    assert get_texts(figure.axes[0].get_yticklabels()) == ["Andresen et al. 2019", "This work", "Mean"]
    assert (figure.axes[0].get_title(), figure.get_figwidth()) == ("Test II", 3.4)


def test_roc_is_zoomed_and_snr_overflow_bin_is_labelled(tmp_path):
    file = write_score_file(tmp_path, make_dataset("test"), "m")
    plot = draw_plot(roc, file)
    lowest = min(row["low"] for row in plot.records if row["curve"] == "m")
    assert 0.5 < lowest - 0.02 < plot.figure.axes[0].get_ylim()[0] < lowest
    assert get_texts(draw_plot(efficiency_snr, file).figure.axes[-1].get_xticklabels())[-1] == "≥200"


@pytest.mark.parametrize("limits", [(1.2, 90), (9, 13), (10.1, 10.9), (0.7, 1300), (1e-24, 3e-22)])
def test_log_axis_has_three_labelled_ticks(limits):
    axes = Figure().subplots()
    axes.set(xscale="log", xlim=limits)
    format_log_axis(axes.xaxis)
    labels = [label for label in axes.get_xticklabels() if limits[0] <= label.get_position()[0] <= limits[1]]
    assert 3 <= len(set(get_texts(labels))) <= 8


def test_color_width_and_style_options_change_figures(run, tmp_path):
    (tmp_path / "journal.mplstyle").write_text("figure.dpi: 100\n")
    file = write_score_file(tmp_path, make_dataset("test3", GLITCHES), "m")
    options = "--color", "m=#ff00ff", "--label", "m=Mine", "--width", 5, "--style", tmp_path / "journal.mplstyle"
    run("analyze", "report", file, "--out", tmp_path / "report", *options)
    image = imread(tmp_path / "report/glitches-test3.png")
    assert image.shape[1] == 500 and (image[..., :3] == [1, 0, 1]).all(axis=-1).any()


@pytest.mark.parametrize(
    ("appearance", "message"),
    [
        ({"labels": {"modle": "x"}}, "Did you mean 'model'"),
        ({"colors": {"model": "bleu"}}, "not a matplotlib colour"),
        ({"style": "absent"}, "--style"),
    ],
)
def test_invalid_appearance_is_refused(tmp_path, appearance, message):
    with pytest.raises(CcsnError, match=message):
        draw_plot(roc, write_score_file(tmp_path, make_dataset("test", rows=100), "model"), **appearance)


@pytest.mark.parametrize(
    ("stage", "training_terms", "expected_panels"),
    [
        ("train", {}, {"m": [8, 3]}),
        ("pretrain", {}, {"m\ntraining": [8], "m\nvalidation": [3]}),
        ("train", {"penalty": 5}, {"m\ntraining": [8], "m\nvalidation": [3]}),
    ],
)
def test_losses_share_axes_only_if_comparable(tmp_path, stage, training_terms, expected_panels):
    record = {"stage": stage, "epoch": 1, "minutes": 1, "learning_rate": 1, "validation": {"loss": 3}}
    history = [record | {"steps": steps, "training": {"loss": 8} | training_terms} for steps in (1, 2)]
    model = {"name": "m", "trained_on": {"dataset": "train"}, "budget": {"steps": 2}, "history": history}
    figure = draw_plot(learning, write_score_file(tmp_path, make_dataset("test", rows=100), model)).figure
    assert {axes.get_title(): [line.get_ydata()[0] for line in axes.lines] for axes in figure.axes} == expected_panels


def test_d50_figure_overlays_datasets_of_one_family(tmp_path):
    datasets = [make_dataset(name, families={"one": 1.0}) for name in ("hl", "hlv")]
    plot = draw_plot(d50, *(write_score_file(tmp_path, data, "m", snr_scale=20) for data in datasets))
    assert get_texts(plot.figure.legends[0].get_texts()) == ["hl", "hlv"]


def test_d50_figure_is_split_by_dataset_if_overlay_has_too_many_series(tmp_path):
    datasets = [make_dataset(name, families={"one": 1.0}) for name in ("hl", "hlv")]
    study = evaluate_inputs([write_score_file(tmp_path, data, name, 20) for data in datasets for name in "abcd"])
    legends = {plot.name: get_texts(plot.figure.legends[0].get_texts()) for plot in d50.plots(study)}
    assert legends == {"d50": ["hl", "hlv"], "d50-hl": list("abcd"), "d50-hlv": list("abcd")}


def test_roc_has_detail_panel_if_one_model_is_far_below_others(tmp_path):
    data = make_dataset("test", families={"one": 1.0})
    files = [write_score_file(tmp_path, data, *model) for model in (("a", 2), ("b", 3), ("poor", 60))]
    plot = draw_plot(roc, *files)
    overview, detail = plot.figure.axes
    assert overview.get_ylim()[0] < 0.5 < detail.get_ylim()[0] and plot.figure.get_figwidth() == 3.4
    assert {row["panel"] for row in plot.records} == {"test"}
    assert len(draw_plot(roc, *files[:2]).figure.axes) == 1


def test_style_with_large_text_keeps_label_inside_figure_and_grid_visible(tmp_path):
    study = evaluate_inputs([write_score_file(tmp_path, make_dataset("test", families={"one": 1.0}), "m")])
    with apply_style(study, Appearance(style="ggplot")):
        [plot] = efficiency_snr.plots(study)
        export_plot(plot, ())
    [axes] = plot.figure.axes
    extent = axes.yaxis.label.get_window_extent()
    assert 0 <= extent.y0 < extent.y1 <= plot.figure.bbox.y1 and axes.get_ygridlines()[0].get_visible()


def test_legend_fits_figure_width(tmp_path):
    file = write_score_file(tmp_path, make_dataset("test", rows=400), "SmallTransformer")
    figure = draw_plot(roc, file).figure
    [legend] = figure.legends
    assert legend.get_window_extent().width <= figure.bbox.width


def test_dataset_with_shared_name_keeps_readable_label(tmp_path):
    datasets = [make_dataset("test2", rows=100, min_snr=min_snr) for min_snr in (0, 5)]
    study = evaluate_inputs([write_score_file(tmp_path, data, "m") for data in datasets])
    with apply_style(study, Appearance()):
        assert [get_label(name) for name in study.datasets] == [f"Test II {name[6:]}" for name in study.datasets]


def test_narrow_figure_stacks_wide_panels_and_wraps_titles(tmp_path):
    study = evaluate_inputs([write_score_file(tmp_path, make_dataset("test", rows=100), "m")])
    with apply_style(study, Appearance(width_in=3.4)):
        _, wide_panels = create_panels(["a", "b"], min_panel_width_in=3)
        _, narrow_panels = create_panels(["Andresen et al. 2019, r\n10 kpc"] * 3, column_count=3)
    assert wide_panels[0].get_gridspec().get_geometry() == (2, 1)
    assert narrow_panels[0].get_title() == "Andresen et al.\n2019, r\n10 kpc"


def test_qualified_simulation_name_uses_family_label(tmp_path):
    study = evaluate_inputs([write_score_file(tmp_path, make_dataset("test", rows=100), "m")])
    family, simulation = next(iter(study.tables[0].simulations))
    with apply_style(study, Appearance(labels={family: "This work"})):
        assert get_label(f"{family} {simulation}") == f"This work, {simulation}"
