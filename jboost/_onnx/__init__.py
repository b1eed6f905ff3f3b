"""Writes a model as an ONNX graph, from the columns of a table to the predictions."""
