"""What `benchmarks.models` times in processes of their own. Each job prints one line of JSON."""

import json
import timeit
from functools import partial

import click
import h5py
import numpy as np
import torch

from benchmarks.plain_models import REFERENCE_MODELS
from ccsn_schema import open_dataset


@click.group()
def main() -> None:
    """The plain peers of `train run` and `train score`, and scoring from Python."""


@main.command()
@click.argument("name")
@click.argument("shards")
@click.argument("batch_size", type=int)
@click.argument("steps", type=int)
def plain_train(name: str, shards: str, batch_size: int, steps: int) -> None:
    data, model, rng = open_dataset(shards), REFERENCE_MODELS[name](), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=1e-4)
    signals, noise = (
        torch.from_numpy(data.read(array, data.rows(part)))
        for array, part in [("signal", "signal"), ("strain", "noise")]
    )

    def train_step() -> None:
        batch = [pool[rng.choice(len(pool), batch_size, replace=False)] for pool in (signals, noise, noise)]
        model.loss(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    click.echo(json.dumps({"training_s": timeit.timeit(train_step, number=steps)}))


@torch.inference_mode()
def compute_plain_scores(model: torch.nn.Module, batch_size: int, strain: np.ndarray) -> np.ndarray:
    return torch.cat([model.score(batch) for batch in torch.from_numpy(strain).split(batch_size)]).numpy()


@main.command()
@click.argument("name")
@click.argument("shards")
@click.argument("batch_size", type=int)
@click.argument("out")
def plain_score(name: str, shards: str, batch_size: int, out: str) -> None:
    model = REFERENCE_MODELS[name]().eval()
    scores = [compute_plain_scores(model, batch_size, batch["strain"]) for batch in open_dataset(shards).batches(256)]
    with h5py.File(out, "w") as file:
        file["score"] = np.concatenate(scores)
    click.echo("{}")


@main.command()
@click.argument("model")
@click.argument("batch_size", type=int)
@click.argument("rows", type=int)
@click.option("--precision", default="float32")
def python_score(model: str, batch_size: int, rows: int, precision: str) -> None:
    """MODEL is a plain model's name, or what `ccsn_training.load` takes."""
    if model in REFERENCE_MODELS:
        score = partial(compute_plain_scores, REFERENCE_MODELS[model]().eval(), batch_size)
    else:
        from ccsn_training import load

        detector = load(model, device="cpu", precision=precision)
        detector.batch_size, score = batch_size, detector.score
    in_band = torch.fft.rfftfreq(6144, 1 / 4096) >= 10  # as in the ET recipes; `score` would filter white noise
    strain = torch.fft.irfft(torch.fft.rfft(torch.randn(rows, 3, 6144)) * in_band).numpy()
    click.echo(json.dumps({"row_s": min(timeit.repeat(partial(score, strain), number=1, repeat=3)) / rows}))


if __name__ == "__main__":
    main()
