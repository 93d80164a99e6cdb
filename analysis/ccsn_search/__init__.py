"""The search over continuous strain: from strain files to events with false-alarm rates. See docs/search.md."""

from typing import TYPE_CHECKING

from ccsn_schema.utils.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from ccsn_search.pipeline import run_search

__all__ = ["run_search"]

__getattr__ = make_lazy_getattr(__name__, {"run_search": "pipeline"})
