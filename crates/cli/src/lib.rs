//! The inferrite command.
