"""Writing an ONNX file, and running one without torch."""
