"""Loading models and scoring with them. The names below are the search's interface; they load on first use."""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_training.inference.loading import load
    from ccsn_training.inference.scorer import Detector
    from ccsn_training.spec import MAX_ASD_RATIO, DataSpec

__all__ = ["MAX_ASD_RATIO", "DataSpec", "Detector", "load"]

__getattr__ = make_lazy_getattr(
    "ccsn_training",
    {"MAX_ASD_RATIO": "spec", "DataSpec": "spec", "Detector": "inference.scorer", "load": "inference.loading"},
)
