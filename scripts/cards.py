"""Rewrite the pretrained models' thresholds and cards: python scripts/cards.py [METRICS_JSON]

A model's card.json states its training recipe, evaluation datasets and limitations. With a report's metrics.json, this
script first replaces thresholds.json and the `results` of card.json for each model in the report. It then writes each
README.md from those two files and run.json.
"""

import json
import sys
from pathlib import Path
from typing import Any

from ccsn_training.inference.thresholds import THRESHOLDS_FILE, Threshold, ThresholdTable
from ccsn_training.models import get_model_entry
from ccsn_training.runs.directory import RunDirectory
from ccsn_training.runs.pretrained import list_pretrained
from ccsn_training.runs.record import RunRecord
from ccsn_training.spec import format_band

CARD_FILE = "card.json"
SECONDS_PER_DAY = 86400

TEMPLATE = """\
# {name}

A pretrained `{run.settings.model}`: {summary}. {card[description]}

```sh
datagen build {card[example_dataset]}
train score {name} --shards data/{card[example_dataset]} --out scores/{name}.h5
```

## Training

```sh
datagen build {card[recipe]} --out data/{name}
train run --shards data/{name} {options} --out runs/{name}
```

Training took {run.budget.steps:,} steps and {run.budget.minutes:.0f} minutes on {run.budget.hardware}.
{examples} The weights are those of epoch {run.kept.epoch:.3g}; `run.json` has the learning curves.
Another processor or generator revision gives a similar model, with other weights.

## Results

The intervals are 95%. All but the AUCs are on `{table.dataset}`, at a false-positive rate of {card[operating_fpr]:g}.

| Measure | Value |
| --- | --- |
{results}

## Thresholds

A detection is a score above the threshold. These hold in float32, and come from {table.noise_rows:,} noise rows.
`thresholds.json` holds them, and so does `load("{name}").thresholds`.

| False-positive rate per row | False alarms per day | Threshold |
| --- | --- | --- |
{thresholds}

## Limits

- It takes whitened rows of {run.data}, in {band}, with {noise}.
  [Other data is refused](../../../../docs/models.md#the-data-that-a-model-accepts).
{limitations}
"""


def format_estimate(entry: dict[str, Any], key: str, number_format: str) -> str:
    if entry.get(key) is None:
        return f"not measurable: {entry[f'{key}_withheld']}"
    low, high = (format(end, number_format) for end in entry[f"{key}_interval"])
    return f"{entry[key]:{number_format}} ({low} to {high})"


def update_measurements(directory: Path, identity: dict[str, Any], results: dict[str, dict[str, Any]]) -> None:
    """Store the model's `results`, which are keyed by dataset, in its card.json and thresholds.json."""
    card = json.loads((directory / CARD_FILE).read_text())
    main = results[card["threshold_dataset"]]
    measured = [entry for entry in main["thresholds"] if entry.get("threshold") is not None]
    operating = next(entry for entry in measured if entry["fpr"] == main["operating_fpr"])
    measures = [
        ("SNR50, geometric mean over the numerical families", main, "snr50_geometric_mean", ".2f"),
        ("SNR50, worst family", main, "snr50_worst", ".1f"),
        ("Efficiency at SNR 50 and above", main, "loud_efficiency", ".2%"),
        ("Glitch false-acceptance fraction", operating, "glitch_share", ".2%"),
        *((f"AUC on `{dataset}`", results[dataset], "auc", ".4f") for dataset in card["auc_datasets"]),
    ]
    card["operating_fpr"] = main["operating_fpr"]
    card["results"] = {
        label: format_estimate(entry, key, form)
        for label, entry, key, form in measures
        if entry.get(key) is not None or f"{key}_withheld" in entry
    }
    table = ThresholdTable(
        model_id=identity["id"],
        scoring_revision=identity["scoring_revision"],
        dataset=card["threshold_dataset"],
        noise_rows=main["noise_rows"],
        thresholds=[Threshold(fpr=entry["fpr"], threshold=entry["threshold"]) for entry in measured],
    )
    (directory / CARD_FILE).write_text(json.dumps(card, indent=1) + "\n")
    (directory / THRESHOLDS_FILE).write_text(table.model_dump_json(indent=1) + "\n")


def format_training_options(run: RunRecord) -> str:
    settings = run.settings
    length = f"--epochs {run.epochs}" if run.status == "finished" else f"--max-minutes {run.budget.minutes:.0f}"
    options = [f"--model {settings.model}", length, f"--batch-size {settings.batch_size}"]
    if len(get_model_entry(settings.model, run.data).presets) > 1:
        options.append(f"--preset {settings.preset}")
    for key, value in settings.model_dump(include={"precision", "learning_rate"}, exclude_defaults=True).items():
        options.append(f"--{key.replace('_', '-')} {value}")
    return " ".join([*options, f"--seed {settings.seed}"])


def render_card(name: str, directory: Path) -> str:
    card, run = json.loads((directory / CARD_FILE).read_text()), RunDirectory(directory).read_record()
    table = ThresholdTable.model_validate_json((directory / THRESHOLDS_FILE).read_bytes())
    cost, rows_per_day = run.budget, SECONDS_PER_DAY * run.data.sample_rate_hz / run.data.samples
    curves = ", ".join(dict.fromkeys(curve.name for curve in run.data.noise_curves.values()))
    assert run.data.band_hz
    return TEMPLATE.format(
        name=name,
        card=card,
        run=run,
        table=table,
        summary=get_model_entry(run.settings.model, run.data).summary,
        options=format_training_options(run),
        examples=f"It used {cost.signals:,} training signals, each {cost.signal_reuse:.2g} times on average."
        if cost.signals
        else f"It used {cost.rows:,} pairs of noise rows.",
        results="\n".join(f"| {label} | {value} |" for label, value in card["results"].items()),
        thresholds="\n".join(
            f"| {entry.fpr:g} | {entry.fpr * rows_per_day:.4g} | {entry.threshold:.7g} |" for entry in table.thresholds
        ),
        band=format_band(run.data.band_hz),
        noise=f"Gaussian noise of the curve\n  {curves}" if run.data.noise_source == "gaussian" else "recorded noise",
        limitations="\n".join(f"- {limitation}" for limitation in card["limitations"]),
    )


def main(metrics_path: str | None = None) -> None:
    metrics: dict[str, Any] = json.loads(Path(metrics_path).read_text()) if metrics_path else {"results": []}
    for name, directory in list_pretrained().items():
        if (directory / CARD_FILE).exists():
            if by_dataset := {result["dataset"]: result for result in metrics["results"] if result["model"] == name}:
                update_measurements(directory, metrics["models"][name], by_dataset)
            (directory / "README.md").write_text(render_card(name, directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
