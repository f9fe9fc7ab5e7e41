"""Where engines/vllm.py finds the block size."""

from paddock.weights.quantize.selection import BLOCK

__all__ = ["BLOCK"]
