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
    /// The subgraphs that give some of those their first values, and that only other signatures call.
    ///
    /// Converters make every signature call them. One that does not relies on another having run before it.
    pub borrowed_initializers: Vec<i32>,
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
        let used = used_variables(file, subgraph)?;
        let mut borrowed_initializers = Vec::new();
        if !used.is_empty() {
            let theirs = others.into_iter().flat_map(|other| initializers(file, other).unwrap_or_default());
            let is_needed = |&it: &i32| used_variables(file, it).is_ok_and(|names| !names.is_disjoint(&used));
            let not_called = &theirs.collect::<BTreeSet<_>>() - &initializers(file, subgraph)?;
            borrowed_initializers.extend(not_called.into_iter().filter(is_needed));
        }
        Ok(Some(Self { used, borrowed_initializers }))
    }

    pub fn is_used(&self, variable: &str) -> bool {
        self.used.contains(variable)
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

/// The subgraphs that a subgraph runs by `CALL_ONCE`.
fn initializers(file: &ModelFile, subgraph: i32) -> Result<BTreeSet<i32>> {
    let mut called = BTreeSet::new();
    for operator in file.iter(file.subgraph(subgraph)?.operators())? {
        let operator = operator?;
        let code = file.operator_code(operator)?;
        if code.name == "CALL_ONCE" {
            called.extend(called_subgraphs(code, operator)?);
        }
    }
    Ok(called)
}
