"""What `train run` prints at the end: the cost of the run and the command that tests it."""

import shlex
from pathlib import Path

from ccsn_schema import CcsnError, open_dataset
from ccsn_training.models.custom.discovery import get_short_name, is_import_path
from ccsn_training.runs.record import RunRecord
from ccsn_training.spec import DataSpec

# Each detector's noise curve, the sample rate in Hz, the samples per row, and the band in Hz.
BUILT_IN_TEST_SETS = {
    "test1": ([(detector, "EinsteinTelescopeP1600143") for detector in ("E1", "E2", "E3")], 4096, 6144, (10, 2048)),
    "hlvk-test": (
        [
            ("H1", "aLIGO_ZERO_DET_high_P_psd.txt"),
            ("L1", "aLIGO_ZERO_DET_high_P_psd.txt"),
            ("V1", "AdVDesignSensitivityP1200087"),
            ("K1", "KAGRA_design_psd.txt"),
        ],
        4096,
        20970,
        (20, 2048),
    ),
}


def format_run_summary(directory: Path, record: RunRecord) -> str:
    cost, is_finished = record.budget, record.status == "finished"
    outcome = "Finished" if is_finished else f"Stopped ({record.status})"
    reuse = f" Mean uses per signal: {cost.signal_reuse:.3g}." if cost.signals else ""
    return (
        f"{outcome} after {cost.steps:,} step{'s' * (cost.steps != 1)} and {cost.minutes:.1f} minutes.{reuse}\n"
        f"The best model is in {directory}.{'' if is_finished else ' The same command resumes.'}\n"
        f"Next: {format_next_command(directory, record.settings.model, record.data)}"
    )


def format_next_command(directory: Path, model: str, spec: DataSpec) -> str:
    """Name a built-in test set only if a model trained on `spec` can score it."""

    def format_score_command(name: str) -> str:
        arguments = [str(directory), *(["--model", model] if is_import_path(model) else [])]
        arguments += ["--shards", f"data/{name}", "--out", f"scores/{get_short_name(model)}-{name}.h5"]
        return f"train score {shlex.join(arguments)}"

    curves = [(name, spec.noise_curves[name].name) for name in spec.detectors if spec.noise_curves]
    for name, settings in BUILT_IN_TEST_SETS.items():
        path = Path("data", name)
        if not path.exists() and settings == (curves, spec.sample_rate_hz, spec.samples, spec.band_hz):
            return f"datagen build {name} && {format_score_command(name)}"
        if _is_compatible_dataset(path, spec):
            return format_score_command(name)
    return (
        "build a test set TEST with the detectors, sample rate, duration, band and noise of the training set, then "
        + format_score_command("TEST")
    )


def _is_compatible_dataset(path: Path, spec: DataSpec) -> bool:
    try:
        return spec.find_mismatch(DataSpec.from_manifest(open_dataset(path).manifest)) is None
    except CcsnError:
        return False
