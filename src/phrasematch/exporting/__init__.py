"""ONNX copies of runs and stacks. Running one needs no torch."""
