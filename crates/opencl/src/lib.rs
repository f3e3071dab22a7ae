//! Inferrite's OpenCL backend.
