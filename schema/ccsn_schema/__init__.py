"""The on-disk contract of ccsn-forge: datasets, score files and trigger files. See docs/format.md.

The public names load on first use, so that a command that needs none of them starts without NumPy.
"""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_schema.dataset.reader import Dataset, open_dataset
    from ccsn_schema.dataset.scores import read_scores, write_scores
    from ccsn_schema.dataset.triggers import read_triggers, write_triggers
    from ccsn_schema.dataset.verification import verify_dataset
    from ccsn_schema.format.manifest import Manifest
    from ccsn_schema.utils.errors import CcsnError

__version__ = "0.1.0"
__all__ = [
    "CcsnError",
    "Dataset",
    "Manifest",
    "open_dataset",
    "read_scores",
    "read_triggers",
    "verify_dataset",
    "write_scores",
    "write_triggers",
]

_MODULES = {
    "CcsnError": "utils.errors",
    "Dataset": "dataset.reader",
    "Manifest": "format.manifest",
    "open_dataset": "dataset.reader",
    "read_scores": "dataset.scores",
    "read_triggers": "dataset.triggers",
    "verify_dataset": "dataset.verification",
    "write_scores": "dataset.scores",
    "write_triggers": "dataset.triggers",
}
__getattr__ = make_lazy_getattr(__name__, _MODULES)
