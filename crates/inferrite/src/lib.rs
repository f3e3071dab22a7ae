//! A neural-network inference engine for TFLite and ONNX models on CPUs and OpenCL GPUs.
