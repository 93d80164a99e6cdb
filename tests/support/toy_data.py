"""Small datasets whose signals any model can learn in seconds."""

import hashlib
import zlib

import numpy as np

from ccsn_schema import Manifest, open_dataset, spectrogram
from ccsn_schema.format.manifest import RECORDED_NOISE_PARAMS
from ccsn_schema.storage.store import open_store
from tests.support.schema_data import write_dataset

RATE_HZ = 1024
SHARD_ROWS = 32
STFT = {"window_samples": 62, "hop_samples": 5, "power_floor": 0.01}
FOUR_DETECTORS = {
    "detectors": ("H1", "L1", "V1", "K1"),
    "classes": ("noise", "rotational", "neutrino"),
    "samples": 512,
    "stft": STFT,
}


def make_waveforms(label, row_count, detector_count, samples, snr, rng):
    """Short bursts (rotational) or long tones (any other class), of exactly `snr`."""
    time = np.arange(samples) - rng.uniform(0.4, 0.6, (row_count, 1, 1)) * samples
    width, cycles = (3, 0.1) if label == "rotational" else (samples / 8, 0.3)
    phase = rng.uniform(0, 2 * np.pi, (row_count, detector_count, 1))
    signal = np.exp(-0.5 * (time / width) ** 2) * np.cos(2 * np.pi * cycles * time + phase)
    return (snr * signal / np.linalg.norm(signal, axis=(1, 2), keepdims=True)).astype(np.float32)


def make_source(label, family, simulation, overrides=None):
    name = f"{family}-{simulation}"
    identity = {"name": name, "family": family, "simulation": simulation, "mechanism": label}
    return identity | {"sha256": hashlib.sha256(name.encode()).hexdigest()} | (overrides or {})


def build_dataset(
    directory,
    name="toy",
    rows=80,
    *,
    detectors=("E1", "E2", "E3"),
    classes=("noise", "signal"),
    samples=256,
    rate_hz=RATE_HZ,
    stft=None,
    arrays=("strain", "signal"),
    snr=30,
    simulations=None,
    has_nan=False,
    has_noise_part=True,
    noise_blocks=(),
    **manifest_fields,
):
    """Write and open a dataset with `rows` rows of each class, whose keys depend on `name`.

    `simulations` maps a class to tuples (family, simulation), optionally followed by a dict of other source fields.
    With `noise_blocks`, a list of GPS intervals, the dataset is labeled as recorded noise, and each detector of each
    row starts at a random time in its block.
    """
    sources = [make_source(label, *entry) for label, entries in (simulations or {}).items() for entry in entries]
    sizes = np.diff([*range(0, rows, SHARD_ROWS), rows]).tolist()
    parts = [
        {
            "name": label,
            "label": label,
            "arrays": sorted({"strain", *arrays} - {"signal"}) if label == "noise" else arrays,
            "params": RECORDED_NOISE_PARAMS if noise_blocks else {},
            "shards": [{"path": f"{label}/{i:05}.h5", "rows": n, "sha256": "0" * 64} for i, n in enumerate(sizes)],
        }
        for label in classes
        if has_noise_part or label != "noise"
    ]
    plan = Manifest(
        format_version=2 if noise_blocks else 1,
        id=f"{name}-{rows}-{snr}",
        name=name,
        detectors=detectors,
        sample_rate_hz=rate_hz,
        samples=samples,
        classes=classes,
        spectrogram=stft,
        sources=sources,
        parts=parts,
        noise_source="recorded" if noise_blocks else "gaussian",
        noise_blocks=noise_blocks,
        **manifest_fields,
    )

    def generate_shard(task):
        part, stream = plan.get_part(task.part), zlib.crc32(f"{name}/{task.part}".encode())
        rng = np.random.default_rng([stream, task.first_row])
        params = plan.allocate_params(task.rows, part)
        params["label"][:] = classes.index(task.part)
        params["key"][:] = (stream << 32) + task.first_row + np.arange(task.rows, dtype=np.uint64)
        values = {"strain": rng.standard_normal((task.rows, len(detectors), samples), np.float32)}
        if task.part != "noise":
            values["signal"] = make_waveforms(task.part, task.rows, len(detectors), samples, snr, rng)
            values["strain"] += values["signal"]
            params["network_snr"][:] = snr
        elif has_nan:
            values["strain"][5:, 0, 0] = np.nan
        if indices := [index for index, source in enumerate(sources) if source["mechanism"] == task.part]:
            params["source"][:] = rng.choice(indices, task.rows)
        if noise_blocks:
            params["psd_index"][:] = (task.first_row + np.arange(task.rows)) % len(noise_blocks)
            start, end = np.array(noise_blocks)[params["psd_index"]].T[..., None]
            if part.arrays != ["signal"]:
                params["noise_gps_start"][:] = rng.uniform(start, end - samples / rate_hz, (task.rows, len(detectors)))
        if "spectrogram" in arrays:
            values["spectrogram"] = spectrogram.image(values["strain"], plan.spectrogram)
        return {key: values[key] for key in part.arrays} | {f"params/{k}": v for k, v in params.items()}

    write_dataset(open_store(directory), plan, generate_shard)
    return open_dataset(directory)


def read_weights(run_directory):
    return (run_directory / "model.safetensors").read_bytes()
