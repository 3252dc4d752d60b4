"""See `head`."""

from phrasematch.model.head import Pooling

__all__ = ["Pooling"]
