//! Reads TensorFlow Lite (LiteRT) models into Inferrite graphs.
