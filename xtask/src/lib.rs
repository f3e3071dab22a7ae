//! Code generation, CI, benchmarks and the demo.
