"""The dataset factory: recipe -> sources -> detectors -> noise and glitches -> shards."""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_datagen.pipeline.psds import recover_psds

__all__ = ["recover_psds"]

__getattr__ = make_lazy_getattr(__name__, {"recover_psds": "pipeline.psds"})
