//! Inferrite's NEON and AVX backend.
