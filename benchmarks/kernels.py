"""The gain of each hand-written kernel over torch's own operator: `python -m benchmarks.kernels`.

It reports CPU time on one thread, as the best of several interleaved repetitions.
"""

import time
from unittest.mock import patch

import click
import torch

from benchmarks.harness import hardware
from ccsn_schema.utils.allocator import retain_freed_memory
from ccsn_schema.utils.console import print_table
from ccsn_training import load
from ccsn_training.models import build_model
from ccsn_training.models.base import SignalNoiseBatch
from ccsn_training.models.conv1d import winograd
from ccsn_training.spec import EINSTEIN_TELESCOPE

BATCH_SIZES = {"cnn": 32, "cs-cae": 8}
COHERENT_BATCH_SIZE = 48


def measure_cpu_ms(function):
    start_s = time.process_time()
    function()
    return 1e3 * (time.process_time() - start_s)


def measure_model(name):
    """Return the CPU milliseconds of a training step and of scoring a batch."""
    model, strain = build_model(name, "paper", EINSTEIN_TELESCOPE), torch.randn(3, BATCH_SIZES[name], 3, 6144)
    batch = SignalNoiseBatch(strain[0], strain[1:].flatten(0, 1))
    training_ms = measure_cpu_ms(lambda: model.loss(batch)["loss"].backward())
    model.eval().requires_grad_(False).prepare_for_scoring()
    model.infer(strain[0])
    return training_ms, measure_cpu_ms(lambda: model.infer(strain[0]))


def measure_coherent(detector):
    """Return the CPU milliseconds of scoring a batch with torch's operators, and with the Numba kernels."""
    strain = torch.randn(COHERENT_BATCH_SIZE, 3, 6144)
    with patch.object(detector.model, "cpu_reducer", None):
        torch_ms = measure_cpu_ms(lambda: detector.score_batch(strain))
    return torch_ms, measure_cpu_ms(lambda: detector.score_batch(strain))


def format_row(work, batch_size, torch_ms, kernel_ms):
    return work, str(batch_size), f"{torch_ms:.0f}", f"{kernel_ms:.0f}", f"{torch_ms / kernel_ms:.2f}x"


@click.command()
@click.option("--repetitions", default=4, show_default=True)
def main(repetitions):
    torch.set_num_threads(1)
    retain_freed_memory()
    rows = []
    for name, batch_size in BATCH_SIZES.items():
        times_ms = []
        for _ in range(repetitions):
            with patch.object(winograd, "is_supported", return_value=False):
                direct_ms = measure_model(name)
            times_ms.append([direct_ms, measure_model(name)])
        for work, best_ms in zip(
            ("training, Winograd", "scoring, Numba"), torch.tensor(times_ms).amin(0).T, strict=True
        ):
            rows.append(format_row(f"{name} {work}", batch_size, *best_ms))
    detector = load("et-coherent", device="cpu")
    best_ms = torch.tensor([measure_coherent(detector) for _ in range(repetitions + 1)]).amin(0)  # the first compiles
    rows.append(format_row("et-coherent scoring, Numba", COHERENT_BATCH_SIZE, *best_ms))
    click.echo(f"{hardware()}; {torch.backends.cpu.get_cpu_capability()}.")
    print_table(("work", "batch size", "torch, ms", "kernel, ms", "gain"), rows)


if __name__ == "__main__":
    main()
