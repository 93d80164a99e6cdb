"""The `train` command. Heavy libraries are imported inside the commands, so that --help and `list` start quickly."""

import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from ccsn_schema.utils.allocator import retain_freed_memory, suspend_garbage_collection
from ccsn_schema.utils.console import ErrorReportingGroup, print_table

INTERRUPTED_EXIT_STATUS = 130

shards_option = click.option("--shards", required=True, metavar="DIR", help="A dataset's directory or URL.")
device_option = click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: cuda if there is one]")
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"]),
    default="float32",
    show_default=True,
    help="bfloat16 changes the results slightly. It is faster on hardware that has it, and far slower elsewhere.",
)


@click.group(cls=ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ccsn-forge")
def main() -> None:
    """Train supernova detection models on a dataset's shards, and score datasets with them."""


def _set_up_process() -> bool:
    """Tune the allocator and configure logging. Return whether this is rank 0, the only one that prints."""
    retain_freed_memory()
    is_main_rank = os.environ.get("RANK", "0") == "0"
    logging.getLogger("ccsn_training").setLevel(logging.INFO if is_main_rank else logging.ERROR)
    if sys.stderr.isatty():
        from tqdm.contrib.logging import logging_redirect_tqdm

        click.get_current_context().with_resource(logging_redirect_tqdm())
    return is_main_rank


def _apply_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    """Make the options in `path` the defaults, so that the command line overrides them."""
    if path:
        from ccsn_training.run_config import read_run_config

        context.default_map = read_run_config(path, context)
        context.meta["model_options"] = context.default_map.pop("model_options", {})


@main.command()
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_apply_config,
    is_eager=True,
    expose_value=False,
    help="A YAML file of these options. The command line overrides it.",
)
@shards_option
@click.option(
    "--extra-noise",
    multiple=True,
    metavar="DIR",
    help="A dataset of further noise, such as recorded strain, for `coherent` on separated detectors. Repeatable.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="A name from `train list`, or package.module:Class.  [default: cs-cae; supcon for four-detector classes]",
)
@click.option(
    "--model-option",
    "model_options",
    multiple=True,
    metavar="KEY=VALUE",
    help="A keyword argument for your own class. Repeatable.",
)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Run directory.  [default: runs/MODEL]")
@click.option("--epochs", type=click.IntRange(1, 10**9), default=100, show_default=True, metavar="N")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Over all ranks.  [default: by model, device]")
@click.option("--max-minutes", type=float, metavar="M", help="Stop after this long, with a usable model.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="[default: 0]")
@device_option
@click.option("--preset", metavar="NAME", help="small, pooled or paper for a ResNet.  [default: by model, device]")
@click.option(
    "--encoder-weights",
    metavar="NAME",
    help="Start a ResNet-50 from ImageNet weights: timm/resnet50.a1_in1k on Hugging Face, or a .safetensors file.",
)
@precision_option
@click.option("--learning-rate", type=float, metavar="RATE", help="AdamW's initial rate.  [default: by model]")
@click.option("--stored-images", is_flag=True, help="Read the stored spectrograms instead of computing them.")
@click.option(
    "--allow-shared-simulations",
    is_flag=True,
    help="If a class has only one simulation, validate on other rows of it. The validation loss is then optimistic.",
)
def run(shards: str, model_options: tuple[str, ...], **options: Any) -> None:
    """Train a model. Running the same command again resumes it."""
    is_main_rank = _set_up_process()
    with suspend_garbage_collection():
        from ccsn_training.api import train
        from ccsn_training.run_config import parse_model_options

    configured = click.get_current_context().meta.get("model_options", {})
    directory, record = train(shards, model_options=configured | parse_model_options(model_options), **options)
    if is_main_rank:
        from ccsn_training.summary import format_run_summary

        click.echo(format_run_summary(directory, record))
    if record.status == "interrupted":
        sys.exit(INTERRUPTED_EXIT_STATUS)


@main.command()
@click.argument("model")
@click.option("--model", "model_class", metavar="MODULE:CLASS", help="The class of a run of your own model.")
@shards_option
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The score file (HDF5).")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="[default: by model and device]")
@device_option
@precision_option
@click.option("--veto", is_flag=True, help="Rank last the rows whose excess is in one channel (cs-cae).")
@click.option("--overwrite", is_flag=True, help="Replace FILE even if it has other content.")
def score(model: str, shards: str, out: Path, batch_size: int | None, overwrite: bool, **options: Any) -> None:
    """Score every row of a dataset. MODEL is a run directory, or a name from `train list`."""
    _set_up_process()
    with suspend_garbage_collection():
        from ccsn_schema import open_dataset
        from ccsn_training.inference.dataset_scoring import score_dataset
        from ccsn_training.inference.loading import load

    data = open_dataset(shards)
    detector = load(model, like=data, **options)
    detector.batch_size = batch_size or detector.batch_size
    score_dataset(detector, data, out, overwrite)
    click.echo(f"The scores of {len(data):,} rows are in {out}.")
    click.echo(f"Next: analyze report {shlex.quote(str(out))} --out report")


@main.command(name="list")
def list_models() -> None:
    """List the models and the pretrained names."""
    from ccsn_training.models import MODELS
    from ccsn_training.models.custom.discovery import list_installed_models
    from ccsn_training.runs.pretrained import list_pretrained

    rows = [
        (name, f"train run --model {name}" if entry.trained else f"train score {name}", entry.summary)
        for name, entry in MODELS.items()
    ]
    rows += [(name, f"train run --model {name}", path) for name, path in list_installed_models().items()]
    rows += [(name, f"train score {name}", "pretrained") for name in list_pretrained()]
    print_table(("name", "command", "description"), rows)
