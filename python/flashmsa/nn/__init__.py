"""Parts of models that are built on `flashmsa.attention`."""

from ._evicting import EvictingCache
from ._module import FlashMSA
from ._paged import PagedCache
from ._window import WindowCache

__all__ = ["EvictingCache", "FlashMSA", "PagedCache", "WindowCache"]
