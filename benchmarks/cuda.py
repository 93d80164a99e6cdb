"""Compare every model's CUDA scores with its CPU scores, and time it: `python -m benchmarks.cuda`.

The peer is the same network in plain torch, at the same precision and batch size, with its data already on the GPU.
The exit status is 1 if a model's scores differ between the devices.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.plain_models import PLAIN_MODELS
from ccsn_schema import open_dataset
from ccsn_schema.utils.console import print_table
from ccsn_training import load, train
from ccsn_training.runs.pretrained import list_pretrained

MAX_SCORE_ERROR = 1e-3
"""The largest accepted difference of a score, relative to its magnitude plus the median magnitude."""
PRECISIONS = ("float32", "bfloat16")
COMPARED_ROW_COUNT = 16
RUN_DATAGEN = "from ccsn_datagen.cli import main; main()"
ROW_COUNTS = {"train": 15360, "hlvk-balanced": 360}
TRAINED_MODELS = [
    ("cnn", "paper", "train"),
    ("cae", "paper", "train"),
    ("cs-cae", "paper", "train"),
    ("coherent", "sharp", "train"),
    ("coherent", "network", "hlvk-balanced"),
    ("templates", "standard", "hlvk-balanced"),
    ("resnet", "paper", "hlvk-balanced"),
    ("supcon", "paper", "hlvk-balanced"),
]


def time_call(function: Callable[[], object], repeat_count: int) -> float:
    """The mean duration of `function` in seconds, after two warm-up calls."""
    function(), function()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeat_count):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeat_count


def compute_score_error(model: str | Path, strain: NDArray[np.float32]) -> float:
    on_cpu, on_gpu = (load(model, device=device).score(strain) for device in ("cpu", "cuda"))
    return float(np.max(np.abs(on_gpu - on_cpu) / (np.abs(on_cpu) + np.median(np.abs(on_cpu)))))


def time_plain_model(name: str, precision: str, batch_size: int, pool: torch.Tensor) -> tuple[float, float]:
    """Seconds per training row and per scored row. `pool` is [rows, detectors, samples] on the GPU."""
    model = PLAIN_MODELS[name]().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=1e-4)
    autocast = torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16")

    def take_step() -> None:
        with autocast:
            loss = model.loss(*pool[torch.randint(len(pool), (3, batch_size), device="cuda")])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    @torch.inference_mode()
    def score_pool() -> None:
        with autocast:
            torch.cat([model.score(batch) for batch in pool.split(batch_size)]).cpu()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        training_s = time_call(take_step, 5) / batch_size
        model.eval()
        return training_s, time_call(score_pool, 2) / len(pool)


def time_model(name: str, preset: str, precision: str, shards: Path, run: Path, pool: torch.Tensor) -> list[str]:
    """Train for one warm-up epoch and two timed epochs, and return a row of the timing table."""
    options = {"preset": preset, "precision": precision, "device": "cuda"}
    before = train(shards, name, run, epochs=1, **options)[1].budget
    record = train(shards, name, run, epochs=3, **options)[1]
    elapsed_s = record.budget.training_s - before.training_s
    scorer = load(run, device="cuda", precision=precision)
    durations_s = elapsed_s / (record.budget.rows - before.rows), time_call(lambda: scorer.score(pool), 2) / len(pool)
    plain_s = (
        time_plain_model(name, precision, record.settings.batch_size, pool) if name in PLAIN_MODELS else (None, None)
    )
    cells = [name, precision]
    for own_s, peer_s in zip(durations_s, plain_s, strict=True):
        cells += [f"{1e6 * own_s:.1f}", f"{peer_s / own_s:.2f}x" if peer_s else ""]
    return [*cells, f"{(record.budget.data_wait_s - before.data_wait_s) / elapsed_s:.1%}"]


@click.command()
@click.option("--seed", default=5821, show_default=True)
def main(seed: int) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("This benchmark needs a CUDA device.")
    with tempfile.TemporaryDirectory() as scratch:
        directory, noise = Path(scratch), {}
        for recipe, row_count in ROW_COUNTS.items():
            options = [recipe, f"--rows={row_count}", f"--seed={seed}", f"--out={directory / recipe}"]
            subprocess.run([sys.executable, "-c", RUN_DATAGEN, "build", *options], check=True)
            data = open_dataset(directory / recipe)
            noise[recipe] = data.read("strain", data.rows(["noise"])[:4096])
        mixed = {recipe: rows[:COMPARED_ROW_COUNT].copy() for recipe, rows in noise.items()}
        for recipe, rows in mixed.items():
            rows[::2] += open_dataset(directory / recipe).read("signal", np.arange(COMPARED_ROW_COUNT // 2))

        names = [name for name in list_pretrained() if name.startswith("et-")] + ["energy", "excess-power"]
        errors = {name: compute_score_error(name, mixed["train"]) for name in names}
        timings = []
        for name, preset, recipe in TRAINED_MODELS:
            pool = torch.from_numpy(noise[recipe]).cuda()
            for precision in PRECISIONS:
                run = directory / f"{name}-{preset}-{precision}"
                timings.append(time_model(name, preset, precision, directory / recipe, run, pool))
            errors[f"{name} ({preset}), trained here"] = compute_score_error(run, mixed[recipe])

    click.echo(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_table(("model", "relative score error"), [(name, f"{error:.1e}") for name, error in errors.items()])
    click.echo()
    header = ("model", "precision", "training µs/row", "speed-up", "scoring µs/row", "speed-up", "data wait")
    print_table(header, timings)
    sys.exit(not all(error <= MAX_SCORE_ERROR for error in errors.values()))


if __name__ == "__main__":
    main()
