"""Read ONNX models and VNN-LIB properties into the IR."""
