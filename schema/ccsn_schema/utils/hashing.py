"""SHA-256 hashes, and the SHA256SUMS format of `sha256sum`."""

import hashlib
from collections.abc import Iterable, Mapping


def compute_sha256(buffers: Iterable[bytes | memoryview]) -> str:
    """Return the hexadecimal hash of the concatenation of `buffers`."""
    sha256 = hashlib.sha256()
    for buffer in buffers:
        sha256.update(buffer)
    return sha256.hexdigest()


def format_checksums(hashes: Mapping[str, str]) -> bytes:
    """Return the lines of SHA256SUMS, sorted by path, for a mapping from path to hash."""
    return "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes)).encode()


def parse_checksums(text: bytes) -> dict[str, str]:
    """The inverse of `format_checksums`."""
    lines = text.decode(errors="replace").splitlines()
    return {name: sha256 for sha256, _, name in (line.partition("  ") for line in lines)}
