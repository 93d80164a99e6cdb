"""The speed of the models: `python -m benchmarks.models [--scale FACTOR] [NAME...]`.

The CS-CAE paper's models are compared with the same layers in plain torch, and `et-coherent` with `excess-power`.
Both sides run on the CPU in float32, in processes of their own, on the same rows.
The time per row is the difference between a large and a small job; the rest is start-up.
"""

import json
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import Measured, hardware, measure
from benchmarks.plain_models import REFERENCE_MODELS
from ccsn_schema import read_scores
from ccsn_schema.utils.console import print_table
from ccsn_training import load
from ccsn_training.hardware import cpu_has_bfloat16
from ccsn_training.models import MODELS, build_model
from ccsn_training.models.base import SignalNoiseBatch
from ccsn_training.runs.pretrained import list_pretrained
from ccsn_training.spec import EINSTEIN_TELESCOPE

WORK_MULTIPLIERS = {"cnn": 5, "cae": 1, "cs-cae": 1}
"""Cheaper models get proportionally more rows, so that start-up time does not dominate the measurement."""
PLAIN_SCORING_BATCH_SIZES = {"cnn": 32, "cae": 4, "cs-cae": 4}
"""Plain torch is fastest with these, whose activations fit in the cache."""
FALSE_POSITIVE_RATE = 0.01
SMALL_ROW_COUNT = 64


class Job(NamedTuple):
    """`working_s` is the time spent on the `rows`, where the job can tell; else the whole command's."""

    rows: int
    working_s: float
    command: Measured


def run_job(*arguments, env=None):
    return measure("python", "-m", "benchmarks.model_jobs", *arguments, env=env)


def build_dataset(directory, recipe, rows, *options):
    out = directory / f"{recipe}-{rows}"
    if not out.exists():
        measure("datagen", "build", recipe, "--rows", rows, "--seed", rows, "--out", out, *options)
    return out


def build_test_set(directory, rows):
    return build_dataset(directory, "test1", rows, "--set", "arrays=[strain]")


def measure_matmul_peak():
    """The best rate, in FLOP/s, of a large float32 matrix product through the BLAS and through oneDNN."""
    left, right = torch.randn(8192, 512), torch.randn(512, 512)
    image = left.view(16, 1, 512, 512).permute(0, 3, 1, 2)
    products = [partial(torch.mm, left, right), partial(F.conv2d, image, right[..., None, None])]
    return 2 * 8192 * 512 * 512 / min(min(timeit.repeat(product, number=1, repeat=20)) for product in products)


def count_flops(work):
    """Count the operations of the convolutions and matrix products that `work` runs."""

    def count_baddbmm(_input, left, right, **options):
        return 2 * left.numel() * right[2]

    with FlopCounterMode(display=False, custom_mapping={torch.ops.aten.baddbmm_: count_baddbmm}) as counter:
        work()
    return counter.get_total_flops()


def count_flops_per_row(name):
    """For training and for scoring: the plain layers' count, and the product's."""
    plain, model, data = (
        REFERENCE_MODELS[name](),
        build_model(name, "paper", EINSTEIN_TELESCOPE),
        torch.randn(3, 16, 3, 6144),
    )
    batch = SignalNoiseBatch(data[0], data[1:].flatten(0, 1))
    training = [
        count_flops(lambda: plain.loss(*data).backward()),
        count_flops(lambda: model.loss(batch)["loss"].backward()),
    ]
    model.eval()  # torch cannot count the scoring kernel, whose products are the same
    with torch.no_grad():
        scoring = [count_flops(lambda: plain.eval().score(data[0])), count_flops(lambda: model.infer(data[0]))]
    return np.array(training) / 16, np.array(scoring) / 16


def compute_marginal_cost(small, large):
    """Seconds for one more row, seconds of start-up, and peak bytes."""
    row_s = (large.working_s - small.working_s) / (large.rows - small.rows)
    return row_s, small.command.wall_s - small.rows * row_s, large.command.peak_bytes


def measure_training(directory, name, signals, epochs):
    """Returns the plain job, the product's, its run and its cost."""
    shards, run = build_dataset(directory, "train", 3 * signals), directory / f"{name}-{signals}"
    ours = measure(
        "train", "run", "--shards", shards, "--model", name, "--epochs", epochs, "--device", "cpu", "--out", run
    )
    record = json.loads((run / "run.json").read_text())
    cost, batch_size = record["budget"], record["settings"]["batch_size"]
    steps = round(cost["rows"] / batch_size)
    theirs = run_job("plain-train", name, shards, batch_size, steps)
    plain = Job(steps * batch_size, json.loads(theirs.stdout)["training_s"], theirs)
    return plain, Job(cost["rows"], cost["training_s"], ours), run, cost


def measure_scoring(directory, model, rows, precision="float32", env=None):
    out = directory / f"{Path(model).name}-{rows}-{precision}.h5"
    options = ("--shards", build_test_set(directory, rows), "--out", out, "--device", "cpu", "--precision", precision)
    command = measure("train", "score", model, *options, "--overwrite", env=env)
    return Job(rows, command.wall_s, command), read_scores(out)


def measure_plain_scoring(directory, name, rows, batch_size):
    command = run_job("plain-score", name, build_test_set(directory, rows), batch_size, directory / "plain.h5")
    return Job(rows, command.wall_s, command)


def measure_python_scoring(model, batch_size, rows, *options, env=None):
    """Seconds for a row of a warm call, no start-up, and peak bytes."""
    command = run_job("python-score", model, batch_size, rows, *options, env=env)
    return json.loads(command.stdout)["row_s"], None, command.peak_bytes


def format_costs(peer, ours):
    """Return the columns for time per row, speed-up, start-up and memory."""
    (peer_s, peer_start_s, peer_bytes), (our_s, our_start_s, our_bytes) = peer, ours
    return (
        f"{1e3 * peer_s:.3g} / {1e3 * our_s:.3g}",
        f"{peer_s / our_s:.2f}x",
        "" if our_start_s is None else f"{peer_start_s:.1f} / {our_start_s:.1f}",
        f"{peer_bytes / 1e6:,.0f} / {our_bytes / 1e6:,.0f}",
    )


def format_comparison(name, work, batch_size, plain, ours, counts, peak):
    return (
        f"{name} {work}",
        str(batch_size),
        *format_costs(plain, ours),
        f"{counts[0] / plain[0] / 1e9:.0f} / {counts[1] / ours[0] / 1e9:.0f}",
        f"{counts[0] / ours[0] / peak:.0%}",
    )


def format_precision_comparison(name, exact, reduced, speed):
    """What bfloat16 changes, at a threshold that each precision sets on its own noise rows."""
    is_signal = exact.params["label"] > 0
    both = [exact.score, reduced.score]
    above = [each > np.quantile(each[~is_signal], 1 - FALSE_POSITIVE_RATE) for each in both]
    change = (reduced.score - exact.score)[~is_signal] / exact.score[~is_signal].std()
    return (
        name,
        f"{speed:.2f}x",
        " / ".join(f"{roc_auc_score(is_signal, each):.4f}" for each in both),
        " / ".join(f"{each[is_signal].sum():,}" for each in above),
        f"{(above[0] != above[1]).sum()} of {len(is_signal):,}",
        f"{change.mean():+.3f}, {change.std():.3f}",
    )


def compare_with_plain_torch(directory, names, signal_count, base_row_count):
    peak, speeds, waits, precisions = measure_matmul_peak(), [], [], []
    for name in names:
        sizes, (training, scoring) = MODELS[name].presets["paper"], count_flops_per_row(name)
        plain_small, our_small, _, _ = measure_training(directory, name, 80, 1)
        plain_large, our_large, run, cost = measure_training(directory, name, signal_count, WORK_MULTIPLIERS[name])
        plain, ours = compute_marginal_cost(plain_small, plain_large), compute_marginal_cost(our_small, our_large)
        speeds.append(format_comparison(name, "train run", sizes.cpu, plain, ours, training, peak))
        waits.append(f"{name} {cost['data_wait_s'] / (cost['training_s'] + cost['validation_s']):.1%}")

        # The Python jobs run first, so that the kernels are already compiled.
        row_count, batch_size = base_row_count * WORK_MULTIPLIERS[name], sizes.cpu_scoring
        plain_batch_size = PLAIN_SCORING_BATCH_SIZES[name]
        batch_sizes = f"{plain_batch_size} / {batch_size}"
        plain = measure_python_scoring(name, plain_batch_size, row_count // 10)
        python = measure_python_scoring(run, batch_size, row_count // 10)
        speeds.append(format_comparison(name, "Python score", batch_sizes, plain, python, scoring, peak))

        counts = (SMALL_ROW_COUNT, row_count)
        plain = compute_marginal_cost(*(measure_plain_scoring(directory, name, n, plain_batch_size) for n in counts))
        (our_small, _), (our_large, exact) = (measure_scoring(directory, run, count) for count in counts)
        ours = compute_marginal_cost(our_small, our_large)
        speeds.append(format_comparison(name, "train score", batch_sizes, plain, ours, scoring, peak))
        if cpu_has_bfloat16():
            speed = python[0] / measure_python_scoring(run, batch_size, row_count // 10, "--precision", "bfloat16")[0]
            _, reduced = measure_scoring(directory, run, row_count, "bfloat16")
            precisions.append(format_precision_comparison(name, exact, reduced, speed))

    click.echo(f"\n{torch.get_num_threads()} threads; matmul peak {peak / 1e9:.0f} GFLOP/s.")
    click.echo("Pairs of figures are plain torch / ccsn-forge.")
    click.echo("A training row is one signal with its two noise rows; validation is left out on both sides.")
    click.echo("GFLOP/s counts the work that each side does. The last column counts the plain layers' for ccsn-forge.")
    print_table(("work", "batch", "ms per row", "ratio", "start-up s", "peak MB", "GFLOP/s", "of peak"), speeds)
    click.echo(f"\nFraction of a run spent waiting for data: {', '.join(waits)}.")
    if not precisions:
        return click.echo("This CPU has no bfloat16, so that comparison is left out.")
    click.echo(f"\nScoring in float32 / bfloat16 with the short runs above, at FPR {FALSE_POSITIVE_RATE}.")
    click.echo("The last column is in standard deviations of the noise rows' scores.")
    print_table(("model", "speed", "AUC", "signals above", "rows that cross", "noise shift, scatter"), precisions)


def compare_with_excess_power(directory, row_count):
    """Each model has its default batch size. The Python jobs run first, so that the kernels are already compiled."""
    batch_sizes, lines = {name: load(name, device="cpu").batch_size for name in ("excess-power", "et-coherent")}, []
    for thread_count in (1, 2):
        env = {"OMP_NUM_THREADS": str(thread_count)}
        python = [measure_python_scoring(*model, row_count // 8, env=env) for model in batch_sizes.items()]
        commands = [
            compute_marginal_cost(
                *(measure_scoring(directory, name, count, env=env)[0] for count in (SMALL_ROW_COUNT, row_count))
            )
            for name in batch_sizes
        ]
        for work, costs in [("train score", commands), ("Python score", python)]:
            lines.append((work, str(thread_count), *format_costs(*costs)))
    click.echo("\nPairs of figures are excess-power / et-coherent.")
    print_table(("work", "threads", "ms per row", "ratio", "start-up s", "peak MB"), lines)


@click.command()
@click.option("--scale", default=1.0, help="Multiplies the size of the large jobs. The sizes are also the seeds.")
@click.argument("names", nargs=-1, type=click.Choice([*REFERENCE_MODELS, "et-coherent"]))
def main(scale, names):
    """Measure the models NAMES. The default is all of them, and also the other built-in models from Python."""
    click.echo(f"{hardware()}.")
    with tempfile.TemporaryDirectory() as temporary:
        if networks := [name for name in names or REFERENCE_MODELS if name in REFERENCE_MODELS]:
            compare_with_plain_torch(Path(temporary), networks, round(640 * scale), round(1920 * scale))
        if not names or "et-coherent" in names:
            compare_with_excess_power(Path(temporary), round(18_000 * scale))
    if not names:
        click.echo("\nFrom Python, ms per row:")
        for name in (
            "energy",
            *(name for name in list_pretrained() if name.startswith("et-") and name != "et-coherent"),
        ):
            row_s, _, _ = measure_python_scoring(name, load(name, device="cpu").batch_size, 512)
            click.echo(f"{name} {1e3 * row_s:.3g}")


if __name__ == "__main__":
    main()
