"""What `bdecf.api` checks before it trains."""

from bdecf.serving.arguments import checked

__all__ = ["checked"]
