//! Inferrite's reference backend: every layer and type, written to be obviously right.
