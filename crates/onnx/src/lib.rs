//! Reads ONNX models into Inferrite graphs.
