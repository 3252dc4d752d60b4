"""Opens ONNX graphs, and adapts the weights of those that take them as inputs. No torch."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from safetensors.numpy import load_file

Weights = dict[str, NDArray[Any]]


def open_graph(file: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def with_adapter(weights: Weights, adapter: Path) -> Weights:
    """With the products of that file's LoRA factors added."""
    factors, merged = load_file(adapter), dict(weights)
    for name, weight in weights.items():
        if f"{name}.up" in factors:
            up, down = (factors[f"{name}.{side}"].astype(np.float32) for side in ("up", "down"))
            change = up @ down
            merged[name] = np.add(change, weight, out=change)
    return merged
