//! Property tests that compare Inferrite's backends.
