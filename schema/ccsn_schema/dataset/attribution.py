"""Changing the authors, licence, DOI and citation of a finished dataset."""

import json

from ccsn_schema.dataset.card import render_card
from ccsn_schema.dataset.metadata_files import read_checksums, read_manifest
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Attribution
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.hashing import compute_sha256, format_checksums, parse_checksums


def update_attribution(store: Store, changes: Attribution) -> None:
    """Store the non-empty fields of `changes` in the manifest and the card, and update SHA256SUMS.

    The caller holds the lock. The shards and the id do not change, and the dataset opens at every step.
    """
    manifest, old_checksums = read_manifest(store), read_checksums(store)
    attribution = manifest.attribution.merge(changes)
    is_interrupted = old_checksums != format_checksums(parse_checksums(old_checksums))
    if attribution == manifest.attribution and not is_interrupted:
        return
    card = store.read(constants.CARD, constants.MAX_MANIFEST_BYTES)
    if card is not None and format_checksums({constants.CARD: compute_sha256([card])}) not in old_checksums:
        raise CcsnError(f"{store.location}/{constants.CARD} is edited, and would be replaced. Move it away first.")
    document = json.loads(store.read(constants.MANIFEST, constants.MAX_MANIFEST_BYTES) or b"")  # keeps unknown keys
    files = {
        constants.CARD: render_card(manifest.model_copy(update={"attribution": attribution})).encode(),
        constants.MANIFEST: json.dumps(document | {"attribution": attribution.model_dump()}, indent=1).encode(),
    }
    hashes = {name: compute_sha256([content]) for name, content in files.items()}
    # Until both files are replaced, SHA256SUMS lists their old and new hashes.
    store.write(constants.CHECKSUMS, [old_checksums, format_checksums(hashes)], durable=True)
    for name, content in files.items():
        store.write(name, [content], durable=True)
    store.write(constants.CHECKSUMS, [format_checksums(parse_checksums(old_checksums) | hashes)], durable=True)
    store.remove([])  # the empty scratch directory
