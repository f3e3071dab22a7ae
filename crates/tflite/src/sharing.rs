//! What the signatures of one file have in common: its weights and its resource variables.
//!
//! Each signature is translated alone, into a graph of its own. The graphs share weights by having the same
//! constants, and variables by having states of the same names.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use inferrite_core::Constant;

use crate::Result;
use crate::file::ModelFile;
use crate::ops::called_subgraphs;
use crate::schema::{BuiltinOptionsRef, OperatorRef};

/// The buffers that have been read from one file. Graphs that are [read with](crate::parse_sharing) the same
/// `Weights` have the same constants, so that an engine packs each once.
#[derive(Debug, Default)]
pub struct Weights(Mutex<HashMap<u32, Constant>>);

impl Weights {
    /// The constant of a buffer, by the buffer's index.
    pub(crate) fn get(&self, index: u32) -> Option<Constant> {
        self.by_index().get(&index).cloned()
    }

    /// Gives `constant` back, unless another thread has inserted one first.
    pub(crate) fn insert(&self, index: u32, constant: Constant) -> Constant {
        self.by_index().entry(index).or_insert(constant).clone()
    }

    fn by_index(&self) -> MutexGuard<'_, HashMap<u32, Constant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How a graph shares the resource variables of a file that has other graphs too.
pub struct SharedVariables {
    /// The variables that it names, other than to give them their first values.
    used: HashSet<String>,
    /// The subgraphs of the other signatures.
    others: BTreeSet<i32>,
}

impl SharedVariables {
    /// `None` if nothing but `subgraph` can be run. Damage in other signatures is left for them to report.
    pub fn of(file: &ModelFile, subgraph: i32) -> Result<Option<Self>> {
        let signatures = file.iter(file.model.signatures()).into_iter().flatten();
        let entry_points = signatures.filter_map(|signature| Some(signature.ok()?.subgraph().ok()? as i32));
        let others: BTreeSet<_> = entry_points.chain([0]).filter(|&other| other != subgraph).collect();
        if others.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { used: used_variables(file, subgraph)?, others }))
    }

    pub fn is_used(&self, variable: &str) -> bool {
        self.used.contains(variable)
    }

    /// Whether every other signature gives the variables their first values itself, by calling `initializer`.
    ///
    /// Converters make them all do so. One that does not relies on this graph, even for variables that it never uses.
    pub fn all_others_call(&self, file: &ModelFile, initializer: i32) -> bool {
        self.others.iter().all(|&other| calls_once(file, other, initializer).unwrap_or(false))
    }
}

/// The variables that a subgraph has handles for, with the subgraphs that it calls other than by `CALL_ONCE`.
fn used_variables(file: &ModelFile, subgraph: i32) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    let mut pending = vec![subgraph];
    let mut seen = HashSet::from([subgraph]);
    while let Some(subgraph) = pending.pop() {
        for operator in file.iter(file.subgraph(subgraph)?.operators())? {
            let operator = operator?;
            names.extend(name_of_handle(file, operator)?);
            let code = file.operator_code(operator)?;
            if code.name != "CALL_ONCE" {
                pending.extend(called_subgraphs(code, operator)?.into_iter().filter(|&it| seen.insert(it)));
            }
        }
    }
    Ok(names)
}

/// The name of a variable, if the operator is its `VAR_HANDLE`.
fn name_of_handle<'a>(file: &ModelFile<'a>, operator: OperatorRef<'a>) -> Result<Option<String>> {
    let Ok(Some(BuiltinOptionsRef::VarHandle(options))) = operator.options() else { return Ok(None) };
    let (container, name) = (file.text(options.container())?, file.text(options.name())?);
    Ok(Some(if container.is_empty() { name } else { format!("{container}:{name}") }))
}

/// Whether a subgraph has a `CALL_ONCE` of `initializer`.
fn calls_once(file: &ModelFile, subgraph: i32, initializer: i32) -> Result<bool> {
    for operator in file.iter(file.subgraph(subgraph)?.operators())? {
        let operator = operator?;
        let code = file.operator_code(operator)?;
        if code.name == "CALL_ONCE" && called_subgraphs(code, operator)? == [initializer] {
            return Ok(true);
        }
    }
    Ok(false)
}
