//! Inferrite's graph rewrites, planning, memory and execution.

pub mod passes;
