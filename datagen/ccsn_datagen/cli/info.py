"""The summary that `datagen info` prints. It reads only the manifest, so its time is independent of the size."""

from collections import Counter
from collections.abc import Iterator

from ccsn_schema.dataset.card import get_container_name
from ccsn_schema.format.manifest import Manifest
from ccsn_schema.utils.console import format_size


def format_dataset_summary(manifest: Manifest, finished_shards: set[str] | None) -> Iterator[tuple[str, str]]:
    """Yield (heading, text) lines. `finished_shards` is given for an unfinished build."""
    if finished_shards is not None:
        shards = [shard for part in manifest.parts for shard in part.shards]
        rows = sum(shard.rows for shard in shards if shard.path in finished_shards)
        yield (
            "UNFINISHED",
            f"{len(finished_shards)} of {len(shards)} shards ({rows / manifest.rows:.0%} of the rows) are written. "
            "Run the same command again to resume.",
        )
    if description := manifest.recipe.get("description"):
        yield "about", str(description)
    yield "id", manifest.id
    yield from manifest.attribution.list_entries()
    size = f"{manifest.rows:,} rows, {format_size(manifest.nbytes)}"
    yield "size", f"{size}, {get_container_name(manifest)}, format version {manifest.format_version}"
    yield "rows", f"{', '.join(manifest.detectors)}: {manifest.samples:,} samples at {manifest.sample_rate_hz:g} Hz"
    counts = {name: sum(part.rows for part in manifest.parts if part.label == name) for name in manifest.classes}
    yield "classes", ", ".join(f"{name} {rows:,}" for name, rows in counts.items())
    if manifest.band_hz:
        yield "band", "{:g}-{:g} Hz".format(*manifest.band_hz)
    if blocks := manifest.noise_blocks:
        duration_s = sum(end - start for start, end in blocks)
        gps_range = f"GPS {blocks[0][0]:.0f} to {blocks[-1][1]:.0f}"
        yield "noise", f"recorded: {len(blocks):,} PSD blocks that span {duration_s:,.0f} s, {gps_range}"
    for curve in manifest.noise_curves:
        yield "noise", f"{', '.join(curve.detectors)}: {curve.name}"
    waveforms = Counter(source.family for source in manifest.sources)
    for credit in manifest.credits:
        count = f" (waveforms: {waveforms[credit.family]})" if credit.family in waveforms else ""
        yield "source", f"{credit.family}{count}: {credit.credit}"
    if manifest.rejected:
        yield "SNR cut", f"{sum(entry.draws for entry in manifest.rejected):,} draws rejected"
    yield "seed", str(manifest.recipe.get("seed"))
    yield "software", ", ".join(f"{name} {version}" for name, version in manifest.software.items())
