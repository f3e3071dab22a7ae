//! Complex numbers, as audio models use them around an FFT.
//!
//! The graph has no complex type, so such a tensor has a last axis of two floats: the real and the imaginary
//! part. The other operators' functions do not know of that axis. [`translate`] splits it off, calls such a
//! function once for each part, and stacks the results.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::lowering::{Rfft2d, Stack, Unstack};
use inferrite_core::{Extent, GraphBuilder, Layer, ValueId, ensure, invalid, unsupported};

use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, TranslateFn};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("COMPLEX_ABS", 1..=1, magnitude),
    def("IMAG", 1..=1, |op| Ok(vec![split_input(op, 0)?.imaginary])),
    def("REAL", 1..=1, |op| Ok(vec![split_input(op, 0)?.real])),
    def("RFFT2D", 2..=2, rfft_2d),
];

/// Operators that do the same to the real and to the imaginary parts.
#[rustfmt::skip]
const PARTWISE: &[&str] = &[
    "ADD", "BROADCAST_TO", "CAST", "CONCATENATION", "GATHER", "MIRROR_PAD", "PACK", "PAD", "RANK", "REVERSE_V2",
    "SHAPE", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "SUB", "SUM", "TILE", "TRANSPOSE", "UNPACK",
];

/// Translates an operator that has a complex input or output. `translate_fn` is its function from the table.
pub fn translate(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    match op.name {
        // These pass tensors on, whatever they hold.
        "IF" | "WHILE" | "STABLEHLO_COMPOSITE" | "READ_VARIABLE" | "ASSIGN_VARIABLE" => translate_fn(op),
        name if OPERATORS.iter().any(|def| def.name == name) => translate_fn(op),
        "CAST" if !op.input(0)?.tensor.is_complex => cast_from_real(op, translate_fn),
        "MUL" => multiply(op),
        "EXPAND_DIMS" | "RESHAPE" | "SQUEEZE" => reshape(op, translate_fn),
        name if PARTWISE.contains(&name) => partwise(op, translate_fn),
        _ => Err(unsupported!("complex numbers are not supported").into()),
    }
}

/// A complex tensor as two tensors of floats.
#[derive(Clone, Copy)]
struct ComplexParts {
    real: ValueId,
    imaginary: ValueId,
}

impl ComplexParts {
    fn join(self, builder: &mut GraphBuilder) -> ValueId {
        builder.layer(Stack { axis: -1 }, [self.real, self.imaginary])
    }
}

fn split_input(op: &mut FileOperator, index: usize) -> Result<ComplexParts> {
    let input = op.input(index)?;
    ensure!(input.tensor.is_complex, "input {index} must be complex");
    let parts = op.builder().node(Unstack { axis: -1, count: 2 }, [input.value]);
    Ok(ComplexParts { real: parts[0], imaginary: parts[1] })
}

/// Translates the operator on its inputs' real parts, and again on their imaginary parts.
fn partwise(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    let mut imaginary_inputs = op.inputs.clone();
    for (index, input) in imaginary_inputs.iter_mut().enumerate() {
        // Other inputs, such as axes and shapes, serve both parts.
        if let Some(input) = input
            && input.tensor.is_complex
        {
            let parts = split_input(op, index)?;
            op.replace_input_value(index, parts.real);
            input.value = parts.imaginary;
        }
    }
    let real_outputs = translate_fn(op)?;
    // A shape, or a cast to real numbers, needs only one part.
    if !op.output()?.is_complex {
        return Ok(real_outputs);
    }
    op.inputs = imaginary_inputs;
    let imaginary_outputs = translate_fn(op)?;
    let both = real_outputs.into_iter().zip(imaginary_outputs);
    Ok(both.map(|(real, imaginary)| ComplexParts { real, imaginary }.join(op.builder())).collect())
}

/// Translates an operator that moves no element. It is applied to the real parts only to find the new shape.
fn reshape(op: &mut FileOperator, translate_fn: TranslateFn) -> Result<Vec<ValueId>> {
    let numbers = op.input(0)?.value;
    let real = split_input(op, 0)?.real;
    op.replace_input_value(0, real);
    let reshaped_real = translate_fn(op)?[0];
    if !op.output()?.is_complex {
        return Ok(vec![reshaped_real]);
    }
    let reshape_like = Layer::lowering(op.name, 1, |graph, inputs| {
        let [numbers, like] = graph.exact_inputs(inputs)?;
        let extents: Vec<_> = graph.shape(like).extents().chain([Extent::from(2)]).collect();
        Ok(vec![graph.reshape(numbers, &extents[..])?])
    });
    Ok(vec![op.builder().layer(reshape_like, [numbers, reshaped_real])])
}

/// Casts real numbers to floats, and gives them an imaginary part of zero.
fn cast_from_real(op: &mut FileOperator, cast: TranslateFn) -> Result<Vec<ValueId>> {
    let floats = cast(op)?[0];
    op.replace_input_value(0, floats);
    op.lower(|graph, [real]| {
        let imaginary = graph.zeros(graph.element_type(real), &graph.shape(real))?;
        graph.layer(Stack { axis: -1 }, [real, imaginary])
    })
}

/// `(a + bi)(c + di) = (ac - bd) + (ad + bc)i`
fn multiply(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let ComplexParts { real: a, imaginary: b } = split_input(op, 0)?;
    let ComplexParts { real: c, imaginary: d } = split_input(op, 1)?;
    let builder = op.builder();
    let [ac, bd, ad, bc] = [[a, c], [b, d], [a, d], [b, c]].map(|pair| builder.layer(BinaryOp::Mul, pair));
    let real = builder.layer(BinaryOp::Sub, [ac, bd]);
    let imaginary = builder.layer(BinaryOp::Add, [ad, bc]);
    Ok(vec![ComplexParts { real, imaginary }.join(builder)])
}

fn magnitude(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let ComplexParts { real, imaginary } = split_input(op, 0)?;
    let builder = op.builder();
    let squares = [real, imaginary].map(|part| builder.layer(UnaryOp::Square, [part]));
    let sum = builder.layer(BinaryOp::Add, squares);
    Ok(vec![builder.layer(UnaryOp::Sqrt, [sum])])
}

fn rfft_2d(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let types_fit = !op.input(0)?.tensor.is_complex && op.output()?.is_complex;
    ensure!(types_fit, "must take real numbers and give complex ones");
    op.lower(|graph, [x, lengths]| {
        let lengths = graph.sizes(lengths, "the length")?;
        let lengths = lengths.try_into().map_err(|lengths| invalid!("needs two lengths, not {lengths:?}"))?;
        graph.layer(Rfft2d { lengths }, [x])
    })
}
