//! Checks a caller's tensors against the model's inputs, and decides whose fault a layer's refusal is.
//!
//! A layer that refuses its operands cannot tell where their shapes came from, so it reports a fault of the model.
//! That is right if the model fixes the shapes of its inputs. If it left some to the caller, then it is the caller's
//! choice that does not fit, and [`blame_inputs`] says so.

use inferrite_core::{Dim, ErrorKind, Graph, Port, Resizable, TensorInfo};

use crate::error::{Error, Result, join};

/// A tensor's type and shape, with the scale and zero point that its port declares, if it fits that port.
pub(crate) fn check_input(port: &Port, given: &TensorInfo) -> Result<TensorInfo> {
    check_tensor("input", port, given)
}

/// [`check_input`], for a port that errors call by this `role`.
pub(crate) fn check_tensor(role: &'static str, port: &Port, given: &TensorInfo) -> Result<TensorInfo> {
    let element = port.element.as_ref().unwrap_or(given.element());
    let has_other_quantization = given.is_quantized() && given.element() != element;
    if !port.accepts(given) || has_other_quantization {
        return Err(Error::Mismatch {
            role,
            name: port.name.clone(),
            expected: port.to_string(),
            found: Box::new(given.clone()),
        });
    }
    Ok(TensorInfo::new(element.clone(), given.shape())?)
}

/// Fills `checked` with the result of [`check_input`] for each required input.
///
/// It may hold the results of an earlier call for this graph. Those that still apply are kept.
pub(crate) fn check_required_inputs<'a>(
    graph: &Graph,
    given: impl ExactSizeIterator<Item = &'a TensorInfo>,
    checked: &mut Vec<TensorInfo>,
) -> Result<()> {
    let ports = graph.inputs();
    if given.len() != ports.len() {
        return Err(Error::Count { role: "input", expected: ports.len(), found: given.len() });
    }
    checked.truncate(ports.len());
    for (position, (port, info)) in ports.iter().zip(given).enumerate() {
        match checked.get_mut(position) {
            Some(earlier) if checks_as(earlier, port, info) => {}
            Some(earlier) => *earlier = check_input(port, info)?,
            None => checked.push(check_input(port, info)?),
        }
    }
    Ok(())
}

/// Whether [`check_input`] would give the result that it gave for an earlier tensor of this port.
fn checks_as(earlier: &TensorInfo, port: &Port, given: &TensorInfo) -> bool {
    let takes_declared_quantization = port.element.is_some() && !given.is_quantized();
    let has_same_element = if takes_declared_quantization {
        given.dtype() == earlier.dtype()
    } else {
        given.element() == earlier.element()
    };
    has_same_element && given.shape() == earlier.shape()
}

/// The ports of the required inputs, then those of the optional ones.
pub(crate) fn all_input_ports(graph: &Graph) -> impl Iterator<Item = &Port> {
    graph.inputs().iter().chain(graph.optional_inputs().iter().map(|input| &input.port))
}

/// Turns an error that blames the model into one that blames the inputs, if the caller chose any of their shapes.
///
/// `inputs` follows [`all_input_ports`], and may end after the required ones.
pub(crate) fn blame_inputs(graph: &Graph, inputs: &[TensorInfo], error: Error) -> Error {
    let has_open_type = all_input_ports(graph).any(|port| port.element.is_none());
    if error.kind() != ErrorKind::Model || (error.is_about_operands() && !has_open_type) {
        return error;
    }
    let given = || all_input_ports(graph).zip(inputs);
    if let Some((port, info)) = given().find(|(port, info)| is_resized(port, info)) {
        return Error::NotResizable {
            name: port.name.clone(),
            expected: port.to_string(),
            found: Box::new(info.clone()),
            cause: Box::new(error),
        };
    }
    let chosen: Vec<_> = given()
        .filter(|(port, info)| is_callers_choice(port, info))
        .map(|(port, info)| format!("input {:?} as {info} (declared as {port})", port.name))
        .collect();
    if chosen.is_empty() {
        return error;
    }
    Error::IncompatibleInputs { given: join(chosen, " and "), cause: Box::new(error) }
}

/// Whether the port takes this shape only because it is [`Resizable`].
fn is_resized(port: &Port, info: &TensorInfo) -> bool {
    let mut as_declared = port.clone();
    as_declared.resizable = Resizable::No;
    !as_declared.accepts(info)
}

/// Whether the tensor has a type, a rank or a size that the model neither fixes nor suggests.
fn is_callers_choice(port: &Port, info: &TensorInfo) -> bool {
    let (Some(_), Some(dims)) = (&port.element, &port.dims) else { return true };
    dims.iter().zip(info.shape().iter()).any(|(dim, &size)| match dim {
        Dim::Fixed(_) => false,
        Dim::Symbolic { default, .. } => *default != Some(size),
    })
}
