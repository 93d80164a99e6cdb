"""Signal processing for gravitational-wave strain. See docs/strain.md.

The public names load on first use, so that importing one module of this package does not import SciPy and h5py.
"""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_signal.strain.blocks import StrainBlock
    from ccsn_signal.strain.conditioning import WhitenedBlock, WhitenedSegment, whiten_block, whiten_strain
    from ccsn_signal.strain.gwosc import download_gwosc_strain, fetch_merger_segments
    from ccsn_signal.strain.reader import read_strain
    from ccsn_signal.strain.segments import read_segment_list
    from ccsn_signal.strain.timeline import Strain

__all__ = [
    "Strain",
    "StrainBlock",
    "WhitenedBlock",
    "WhitenedSegment",
    "download_gwosc_strain",
    "fetch_merger_segments",
    "read_segment_list",
    "read_strain",
    "whiten_block",
    "whiten_strain",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "Strain": "strain.timeline",
        "StrainBlock": "strain.blocks",
        "WhitenedBlock": "strain.conditioning",
        "WhitenedSegment": "strain.conditioning",
        "download_gwosc_strain": "strain.gwosc",
        "fetch_merger_segments": "strain.gwosc",
        "read_segment_list": "strain.segments",
        "read_strain": "strain.reader",
        "whiten_block": "strain.conditioning",
        "whiten_strain": "strain.conditioning",
    },
)
