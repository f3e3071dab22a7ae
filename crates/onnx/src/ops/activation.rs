//! The activations that an attribute can name: those of recurrent cells, and of fused products.

use inferrite_core::layer::UnaryOp;
use inferrite_core::{Layer, StaticGraph, ValueId, invalid};

use super::elementwise::{SELU_ALPHA, SELU_GAMMA, above, celu, selu, softsign};
use crate::Result;
use crate::node::Lowered;

/// A parameter of an activation, named as the attributes of its own operator are.
#[derive(Clone, Copy)]
pub enum Parameter {
    Alpha,
    Beta,
    Gamma,
}

/// The activation of this name, in any case. `given` is asked for each parameter that it has, in their order.
pub fn by_name(name: &str, mut given: impl FnMut(Parameter) -> Option<f32>) -> Result<Layer> {
    use Parameter::*;

    let mut read = |parameter, default| given(parameter).unwrap_or(default);
    Ok(match name.to_lowercase().as_str() {
        "relu" => UnaryOp::RELU.into(),
        "tanh" => UnaryOp::Tanh.into(),
        "sigmoid" => UnaryOp::Sigmoid.into(),
        "softplus" => UnaryOp::Softplus.into(),
        "hardswish" => UnaryOp::HardSwish.into(),
        "softsign" => formula(softsign),
        "affine" => UnaryOp::Linear { scale: read(Alpha, 1.0), offset: read(Beta, 0.0) }.into(),
        "clip" => UnaryOp::Clamp { min: read(Alpha, f32::MIN), max: read(Beta, f32::MAX) }.into(),
        "elu" => UnaryOp::Elu { alpha: read(Alpha, 1.0) }.into(),
        "hardsigmoid" => UnaryOp::HardSigmoid { alpha: read(Alpha, 0.2), beta: read(Beta, 0.5) }.into(),
        "leakyrelu" => UnaryOp::LeakyRelu { alpha: read(Alpha, 0.01) }.into(),
        "celu" => {
            let alpha = read(Alpha, 1.0);
            formula(move |g, x| celu(g, x, alpha))
        }
        "selu" => {
            let (alpha, gamma) = (read(Alpha, SELU_ALPHA), read(Gamma, SELU_GAMMA));
            formula(move |g, x| selu(g, x, alpha, gamma))
        }
        "thresholdedrelu" => {
            let threshold = read(Alpha, 1.0);
            formula(move |g, x| above(g, x, threshold))
        }
        "scaledtanh" => stretched(UnaryOp::Tanh, read(Alpha, 1.0), read(Beta, 1.0)),
        "parametricsoftplus" => stretched(UnaryOp::Softplus, read(Alpha, 1.0), read(Beta, 1.0)),
        _ => return Err(invalid!("activation {name:?} is not supported").into()),
    })
}

/// `outer * function(inner * x)`
fn stretched(function: UnaryOp, outer: f32, inner: f32) -> Layer {
    formula(move |g, x| {
        let x = g.scale(x, inner)?;
        let y = g.unary(function, x)?;
        g.scale(y, outer)
    })
}

fn formula(formula: impl Fn(&mut StaticGraph, ValueId) -> Lowered + Send + Sync + 'static) -> Layer {
    Layer::lowering("Activation", 1, move |g, inputs| Ok(vec![formula(g, g.required::<1>(inputs)?[0])?]))
}
