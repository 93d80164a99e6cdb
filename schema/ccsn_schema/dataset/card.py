"""The dataset card: the README.md in a dataset's directory."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest

_READERS = {
    "hdf5": 'import h5py\n\nshard = h5py.File("{path}", "r")',
    "zarr": 'import zarr\n\nshard = zarr.open_group("{path}", mode="r")',
}
_GWOSC_CREDIT = """
Public LIGO, Virgo and KAGRA strain is from the Gravitational Wave Open Science Center (GWOSC, https://gwosc.org), under
CC BY 4.0. If this noise is taken from it, acknowledge GWOSC.
"""
CONTENTS_HEADER = ("part", "class", "rows", "shards", "arrays", "network SNR", "distance (kpc)")


def build_contents_rows(manifest: Manifest) -> list[tuple[str, ...]]:
    """Return a table row for each part, with the columns of `CONTENTS_HEADER`."""
    rows = []
    for part in manifest.parts:
        bounds = [part.ranges.get(name, (0, 0)) for name in ("network_snr", "distance_kpc")]
        ranges = [
            "-" if not high else f"{low:.4g}" if low == high else f"{low:.4g} to {high:.5g}" for low, high in bounds
        ]
        rows.append((part.name, part.label, f"{part.rows:,}", str(len(part.shards)), ", ".join(part.arrays), *ranges))
    return rows


def get_container_name(manifest: Manifest) -> str:
    path = next(shard.path for part in manifest.parts for shard in part.shards)
    return next(name for name, suffix in constants.SUFFIXES.items() if path.endswith(suffix))


def _escape_markdown(value: object) -> str:
    """Return `value` on one line, with Markdown and HTML syntax escaped."""
    line = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|#~$]|\b_|_\b)", r"\\\1", line)


def _render_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(_escape_markdown, line))} |" for line in [header, ("---",) * len(header), *rows]
    )


def _describe_noise(manifest: Manifest) -> str:
    if manifest.noise_source == "gaussian":
        curves = "; ".join(f"{', '.join(curve.detectors)}: {curve.name}" for curve in manifest.noise_curves)
        return f"The noise is simulated and Gaussian. Noise curves: {_escape_markdown(curves)}."
    starts, ends = zip(*manifest.noise_blocks, strict=True)
    return (
        f"The noise is recorded detector strain from GPS {min(starts):.0f} to {max(ends):.0f}, and can hold real "
        f"glitches. It is divided into {len(starts):,} blocks, each whitened by its own PSD: add a signal only to "
        "noise of the same `params/psd_index`."
    )


def render_card(manifest: Manifest) -> str:
    part = next(part for part in manifest.parts if part.shards and part.arrays)
    waveforms = Counter(source.family for source in manifest.sources)
    credits = [(c.family, str(waveforms[c.family] or "-"), c.credit, c.caveat) for c in manifest.credits]
    software = ", ".join(f"{name} {version}" for name, version in manifest.software.items())
    entries = manifest.attribution.list_entries()
    attribution = f"\n{_render_table(('attribution', ''), entries)}\n" if entries else ""
    recipe = json.dumps(manifest.recipe, indent=2).replace("`", "\\u0060")
    return f"""# {_escape_markdown(manifest.name)}

{_escape_markdown(manifest.recipe.get("description", ""))}

Whitened gravitational-wave data from ccsn-forge, in format version {manifest.format_version}.
Its id is {_escape_markdown(manifest.id)}.
{attribution}
## Contents

{manifest.rows:,} rows, each of {manifest.samples:,} samples at {manifest.sample_rate_hz:g} Hz from \
{_escape_markdown(", ".join(manifest.detectors))}. Whitened noise has unit variance inside the band, so an
injection's optimal network SNR is the L2 norm of its `signal`.

{_describe_noise(manifest)}

{_render_table(CONTENTS_HEADER, build_contents_rows(manifest))}

An SNR cut rejected {sum(entry.draws for entry in manifest.rejected):,} draws; manifest.json counts them by family and
distance.

## Credits

Cite each source below when you publish results from this dataset.

{_render_table(("family", "waveforms", "credit", "caveat"), credits) if credits else "This dataset holds no waveforms."}
{_GWOSC_CREDIT if manifest.noise_source == "recorded" else ""}
Made with {_escape_markdown(software)}.

## Reading it

`sha256sum -c SHA256SUMS` checks a copy. manifest.json lists the shards in order. Without ccsn-forge:

```python
{_READERS[get_container_name(manifest)].format(path=part.shards[0].path)}
rows = shard["{part.arrays[0]}"][:10]  # float32 [rows, detectors, ...]
labels = shard["params/label"][:10]  # index into the manifest's classes
```

## Recipe

```json
{recipe}
```
"""
