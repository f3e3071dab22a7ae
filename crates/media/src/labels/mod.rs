//! The names of a model's classes.

/// The names in a file, by the numbers that it gives them or else by their lines. There is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels(std::collections::BTreeMap<usize, String>);
