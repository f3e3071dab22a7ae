//! Complex numbers, which are a last axis of two floats.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::lowering::{Rfft2d, Stack, Unstack};
use inferrite_core::{GraphBuilder, ValueId, ensure, invalid};

use super::{Entry, counts, zeros};
use crate::Result;
use crate::op::{Op, Outputs};

pub const OPERATORS: &[Entry] = &[
    ("COMPLEX_ABS", 1..=1, magnitude),
    ("IMAG", 1..=1, |op| Ok(vec![parts(op, 0)?[1]])),
    ("REAL", 1..=1, |op| Ok(vec![parts(op, 0)?[0]])),
    ("RFFT2D", 2..=2, rfft_2d),
];

/// Operators that do the same to the real and the imaginary parts.
const PARTWISE: &[&str] = &[
    "ADD",
    "BROADCAST_TO",
    "CAST",
    "CONCATENATION",
    "EXPAND_DIMS",
    "GATHER",
    "MIRROR_PAD",
    "PACK",
    "PAD",
    "RANK",
    "RESHAPE",
    "REVERSE_V2",
    "SHAPE",
    "SLICE",
    "SPLIT",
    "SPLIT_V",
    "SQUEEZE",
    "STRIDED_SLICE",
    "SUB",
    "SUM",
    "TILE",
    "TRANSPOSE",
    "UNPACK",
];

/// Converts an operator that has a complex input or output.
pub fn convert(op: &mut Op, convert: fn(&mut Op) -> Outputs) -> Outputs {
    match op.name {
        "IF" | "WHILE" | "STABLEHLO_COMPOSITE" | "READ_VARIABLE" | "ASSIGN_VARIABLE" => convert(op),
        name if OPERATORS.iter().any(|entry| entry.0 == name) => convert(op),
        "CAST" if !op.operand(0)?.complex => from_real(op, convert),
        "MUL" => multiply(op),
        name if PARTWISE.contains(&name) => partwise(op, convert),
        _ => Err(inferrite_core::unsupported!("complex numbers are not supported").into()),
    }
}

fn parts(op: &mut Op, input: usize) -> Result<[ValueId; 2]> {
    ensure!(op.operand(input)?.complex, "input {input} must be complex");
    let parts = op.scope.builder.node(Unstack { axis: -1, count: 2 }, [op.inputs[input]]);
    Ok([parts[0], parts[1]])
}

fn joined(builder: &mut GraphBuilder, real: ValueId, imaginary: ValueId) -> ValueId {
    builder.layer(Stack { axis: -1 }, [real, imaginary])
}

fn partwise(op: &mut Op, convert: fn(&mut Op) -> Outputs) -> Outputs {
    let mut imaginary_inputs = op.inputs.clone();
    for (input, imaginary) in imaginary_inputs.iter_mut().enumerate() {
        if op.operand(input).is_ok_and(|tensor| tensor.complex) {
            [op.inputs[input], *imaginary] = parts(op, input)?.map(Some);
        }
    }
    let real = convert(op)?;
    if !op.result()?.complex {
        return Ok(real);
    }
    op.inputs = imaginary_inputs;
    let both = real.into_iter().zip(convert(op)?);
    Ok(both.map(|(real, imaginary)| joined(&mut op.scope.builder, real, imaginary)).collect())
}

fn from_real(op: &mut Op, cast: fn(&mut Op) -> Outputs) -> Outputs {
    op.inputs = cast(op)?.into_iter().map(Some).collect();
    op.lower(|graph, [real]| {
        let info = graph.info(real).clone();
        let imaginary = zeros(graph, info.element(), info.shape())?;
        graph.layer(Stack { axis: -1 }, [real, imaginary])
    })
}

fn multiply(op: &mut Op) -> Outputs {
    let ([a, b], [c, d], builder) = (parts(op, 0)?, parts(op, 1)?, &mut op.scope.builder);
    let [ac, bd, ad, bc] = [[a, c], [b, d], [a, d], [b, c]].map(|pair| builder.layer(BinaryOp::Mul, pair));
    let (real, imaginary) = (builder.layer(BinaryOp::Sub, [ac, bd]), builder.layer(BinaryOp::Add, [ad, bc]));
    Ok(vec![joined(builder, real, imaginary)])
}

fn magnitude(op: &mut Op) -> Outputs {
    let (parts, builder) = (parts(op, 0)?, &mut op.scope.builder);
    let squares = parts.map(|part| builder.layer(UnaryOp::Square, [part]));
    let sum = builder.layer(BinaryOp::Add, squares);
    Ok(vec![builder.layer(UnaryOp::Sqrt, [sum])])
}

fn rfft_2d(op: &mut Op) -> Outputs {
    ensure!(!op.operand(0)?.complex && op.result()?.complex, "must take real numbers and give complex ones");
    op.lower(|graph, [x, lengths]| {
        let lengths = counts(graph, lengths, "the length")?;
        let lengths = lengths.try_into().map_err(|lengths| invalid!("needs two lengths, not {lengths:?}"))?;
        graph.layer(Rfft2d { lengths }, [x])
    })
}
