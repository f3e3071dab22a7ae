//! Inferrite's vector micro-kernels for NEON, AVX2 and AVX-512.
