//! Inferrite's profiler, as a tracing layer.
