//! Inferrite's graph rewrites, planning, memory and execution.
