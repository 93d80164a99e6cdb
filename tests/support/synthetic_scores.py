"""Score files whose true sensitivity is known, for the report's tests and benchmark.

A model with `snr_scale` s scores SNR / (s * f) + N(0, 1) on a family with the scale f, so its SNR50 at a false-positive
rate a is exactly s * f * Phi^-1(1 - a). Every signal has SNR = 1000 kpc / distance, times a factor for its orientation.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from ccsn_schema import Manifest, write_scores
from ccsn_schema.format import constants

HASH = "0" * 64
FAMILY_SCALES = {"bounce": 1.0, "convection": 2.0, "sasi": 1.5}
DISTANCE_RANGE_KPC = (2.0, 2000.0)
TEST = [("signal", None), ("noise", None)]
GLITCHES = [("glitch", None), ("noise", None)]
RANGE = [("signal", None), ("signal", 10), ("signal", 100), ("signal", 500), ("noise", None)]
HLVK = [(label, kpc) for label in ("rotational", "neutrino") for kpc in (10, 200, 1200)] + [("noise", None)]


@dataclass
class SyntheticDataset:
    manifest: Manifest
    params: dict
    family_scale: np.ndarray


def make_dataset(name, parts=TEST, rows=1000, seed=0, families=FAMILY_SCALES, min_snr=0, orientation=0.3, **recipe):
    """`parts` are (class, fixed distance or None), each of `rows` rows. A smaller dataset is a prefix of a larger."""
    is_hlvk = any(label == "neutrino" for label, _ in parts)
    classes = ["noise", "rotational", "neutrino"] if is_hlvk else ["noise", "signal", "glitch"]
    names, blocks, part_records, rejected = list(families), [], [], []
    for label, fixed_kpc in parts:
        part = label if fixed_kpc is None else f"{label}-{fixed_kpc}kpc"
        first_key = zlib.crc32(f"{name} {seed} {part}".encode()) << 32
        draws = np.random.default_rng(first_key).random((rows * (8 if min_snr else 1), 3)).T
        block = {key: np.full(rows, fill_value, dtype) for key, (dtype, fill_value) in constants.PARAMS.items()}
        block["label"][:], block["key"] = classes.index(label), first_key + np.arange(rows, dtype="u8")
        if label == "glitch":
            block["network_snr"], block["glitch_detector"] = 8 + 22 * draws[0, :rows], (3 * draws[1, :rows]).astype(int)
        elif label != "noise":
            choices = {"rotational": [0], "neutrino": range(1, len(names))}.get(label, range(len(names)))
            source = np.array(choices)[(draws[0] * len(choices)).astype(int)]
            low_kpc, high_kpc = (fixed_kpc, fixed_kpc) if fixed_kpc else DISTANCE_RANGE_KPC
            distance = low_kpc * (high_kpc / low_kpc) ** draws[1]
            snr = 1000 / distance * np.exp(orientation * special.ndtri(draws[2]))
            kept = np.flatnonzero(snr >= min_snr)[:rows]
            block.update(source=source[kept], distance_kpc=distance[kept], network_snr=snr[kept])
            block["peak_amplitude"] = snr[kept] / (2 + 5 * source[kept])
            below_cut, edges = np.flatnonzero(snr[: kept[-1]] < min_snr), np.geomspace(*DISTANCE_RANGE_KPC, 31)
            for index, family in enumerate(names):
                counts, _ = np.histogram(distance[below_cut[source[below_cut] == index]], edges)
                rejected += [
                    {"part": part, "family": family, "distance_kpc": edges[i : i + 2].tolist(), "draws": int(count)}
                    for i, count in enumerate(counts)
                    if count
                ]
        blocks.append(block)
        shards = [{"path": f"{part}/00000.h5", "rows": rows, "sha256": HASH}]
        part_records.append({"name": part, "label": label, "arrays": ["strain"], "shards": shards})
    manifest = Manifest(
        format_version=1,
        id=f"{zlib.crc32(repr((name, rows, seed, families, min_snr, recipe)).encode()):08x}",
        name=name,
        detectors=["H1", "L1", "V1", "K1"] if is_hlvk else ["E1", "E2", "E3"],
        sample_rate_hz=512,
        samples=768,
        classes=classes,
        recipe={"rows": rows * len(parts), "seed": seed, "min_snr": min_snr, **recipe},
        sources=[
            {"name": "s15", "family": family, "simulation": "s15", "mechanism": "neutrino", "sha256": HASH}
            for family in names
        ],
        parts=part_records,
        rejected=rejected,
    )
    params = {key: np.concatenate([block[key] for block in blocks]) for key in constants.PARAMS}
    return SyntheticDataset(manifest, params, np.array([*families.values(), 1.0])[params["source"]])


def edit_manifest(data, edit):
    """Return `data` with a manifest that `edit` has changed in its dumped form."""
    document = data.manifest.model_dump(exclude={"distribution_id"})
    edit(document)
    return SyntheticDataset(Manifest(**document), data.params, data.family_scale)


def draw_noise(data, stream=0):
    """Return N(0, 1) for each row, determined by its key."""
    starts = np.cumsum([0] + [part.rows for part in data.manifest.parts[:-1]])
    return np.concatenate(
        [
            np.random.default_rng([stream, int(data.params["key"][start])]).normal(size=part.rows)
            for start, part in zip(starts, data.manifest.parts, strict=True)
        ]
    )


def compute_scores(data, snr_scale=1.0):
    """The noise of models with different `snr_scale` is correlated, as that of real models is."""
    noise = 0.8 * draw_noise(data) + 0.6 * draw_noise(data, round(1000 * snr_scale))
    return data.params["network_snr"] / (snr_scale * data.family_scale) + noise


def make_network_outputs(data, score, embedding_count=1500):
    """Return embeddings, and class scores or reconstruction examples, like those of a trained network."""
    random, params = np.random.default_rng(0), data.params
    rows = np.sort(random.permutation(len(score))[:embedding_count])
    cluster = np.where(params["glitch_detector"] >= 0, 3 + params["glitch_detector"], params["label"])
    features = random.normal(size=(len(rows), 128)) + 1
    features[np.arange(len(rows)), cluster[rows]] += 8 * np.log1p(np.abs(score[rows]))
    outputs = {"embedding_rows": rows, "embedding": features.astype("f4")}
    if "neutrino" in data.manifest.classes:
        margin = np.where(params["label"] == 1, 1, -1) * params["network_snr"] / 30 + random.normal(size=len(score))
        logits = np.column_stack([np.full(len(score), 3.0), score + margin / 2, score - margin / 2])
        return outputs | {"class_scores": special.log_softmax(logits, axis=1)}
    row = int(np.abs(params["network_snr"] - 40).argmin())
    strain = random.normal(size=(1, 3, 768))
    channels = [params["glitch_detector"][row]] if params["glitch_detector"][row] >= 0 else [0, 1, 2]
    strain[0, channels, 300:340] += 8 * np.hanning(40) * np.sin(np.arange(40))
    return outputs | {"example_rows": [row], "example_strain": strain, "example_error": strain**2}


def write_score_file(directory, data, model, snr_scale=1.0, score=None, network=False, **extras):
    """Write one score file under a new name in `directory`, and return its path."""
    path = Path(directory) / f"scores-{len(list(Path(directory).glob('*.h5'))):02}.h5"
    score = compute_scores(data, snr_scale) if score is None else score
    extras |= make_network_outputs(data, score) if network else {}
    write_scores(path, data.manifest, score, model, params=data.params, **extras)
    return path
