//! ONNX Runtime's `QGemm`: `alpha * a_scale * b_scale * ((a - a_zero) x (b - b_zero) + bias)`.
//!
//! The bias is `i32` and broadcasts to the result, which is `f32` unless the node has a scale for it.

use inferrite_core::layer::MatMul;
use inferrite_core::{DataType, ElementType, Layer, Quantization, Shape, StaticGraph, ValueId, ensure};

use super::quantize::{Scales, round_steps};
use crate::node::{Lowered, Node, Outputs};

pub fn import(n: &mut Node) -> Outputs {
    let alpha: f32 = n.or("alpha", 1.0)?;
    let product = MatMul {
        transpose_a: n.or("transA", false)?,
        transpose_b: n.or("transB", false)?,
        ..MatMul::default()
    };
    let left = Scales::read(n, n.proto.input.first(), 1)?;
    let right = Scales::read(n, n.proto.input.get(3), 4)?;
    let output = Scales::read(n, n.proto.output.first(), 7)?;
    let column_axis = usize::from(!product.transpose_b);

    n.lower(move |g, [a, a_scale, a_zero, b, b_scale, b_zero], [bias, y_scale, y_zero]| {
        ensure!(g.rank(a) == 2 && g.rank(b) == 2, "{} and {} must be matrices", g.info(a), g.info(b));
        for scale in [a_scale].into_iter().chain(y_scale) {
            ensure!(g.info(scale).elements() == 1, "only B may have several scales, found {}", g.info(scale));
        }
        let dims = product.dims(&g.shape(a), &g.shape(b))?;
        let result = Shape::new(&[dims.m, dims.n])?;
        if let Some(bias) = bias {
            let fits = g.dtype(bias) == DataType::I32 && g.shape(bias).broadcasts_to(&result);
            ensure!(fits, "the bias {} must be i32 and broadcast to {result}", g.info(bias));
        }
        // The layer adds one number to each column. A bias that differs between rows comes after it.
        let row_bias = bias.filter(|&bias| g.rank(bias) == 2 && g.shape(bias)[0] != 1);
        let column_bias = bias.filter(|_| row_bias.is_none()).map(|bias| {
            let row = g.broadcast(bias, &[1, dims.n])?;
            g.reshape(row, &[dims.n])
        });
        let column_bias = column_bias.transpose()?;
        let a_stated = left.get(g, a_scale, Some(a_zero), 0)?;
        let b_stated = right.get(g, b_scale, Some(b_zero), column_axis)?;

        // One layer does it all where the scales, with `alpha` as a part of A's, make quantized types.
        let a_grid = a_stated.as_positive().and_then(|grid| {
            let scales: Vec<_> = grid.scales().iter().map(|scale| alpha * scale).collect();
            Quantization::per_axis(0, &scales, grid.zero_points()).ok()
        });
        if let (Some(a_grid), Some(y_scale), None) = (a_grid, y_scale, row_bias) {
            let element = output.element(g, y_scale, y_zero, g.dtype(a))?;
            let (a, b) = (on_grid(g, a, a_grid)?, b_stated.restate(g, b)?);
            let bias = column_bias.map(|bias| b_stated.restate_bias(g, bias)).transpose()?;
            let y = g.layer_as(product, [Some(a), Some(b), bias], &element)?;
            return output.store(g, y, y_scale, y_zero);
        }

        let a = on_grid(g, a, unit_scales(0, a_stated.zero_points())?)?;
        let b = on_grid(g, b, unit_scales(column_axis, b_stated.zero_points())?)?;
        let sums = g.layer_as(product, [Some(a), Some(b), column_bias], &DataType::I32.into())?;
        let sums = g.add_bias(sums, row_bias)?;
        let sums = g.cast(sums, DataType::F32)?;
        let factor = g.scale(a_scale, alpha)?;
        let factors = g.mul(factor, b_scale)?;
        let Some(y_scale) = y_scale else { return g.mul(sums, factors) };
        let multipliers = g.div(factors, y_scale)?;
        let steps = g.mul(sums, multipliers)?;
        let stored = g.dtype(y_zero.unwrap_or(a));
        let y_zero = y_zero.map(|zero| g.cast(zero, DataType::F32)).transpose()?;
        round_steps(g, steps, y_zero, stored)
    })
}

/// A quantization that only subtracts zero points.
fn unit_scales(axis: usize, zero_points: &[i32]) -> Lowered<Quantization> {
    Quantization::per_axis(axis, &vec![1.0; zero_points.len()], zero_points)
}

fn on_grid(g: &mut StaticGraph, x: ValueId, grid: Quantization) -> Lowered {
    g.layer(Layer::Reinterpret(ElementType::quantized(g.dtype(x), grid)), [x])
}
