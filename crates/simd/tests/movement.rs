//! The loops for short rows, thin matrices and evenly spaced indices, which random layers reach only now and then.
//! Each is compared, on every tier, with a loop over single elements.

use std::sync::Arc;

use inferrite_core::backend::{Sequential, evaluate, run_layer};
use inferrite_core::layer::{Gather, Pad, PadMode, Scatter, ScatterOp, SliceAxis, Transpose};
use inferrite_core::{DataType, Error, Layer, Result, Shape, StaticGraph, Tensor, TensorInfo};
use inferrite_kernels::MatMut;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::transpose::transpose;
use inferrite_simd::{Isa, Simd};

/// No two that lie near each other are equal.
fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn patterns_are_copied_whatever_their_direction() {
    const ROWS: usize = 141;

    for offsets in [&[0][..], &[0, 0, 0], &[2, 1, 0], &[3, 0], &[1, 2], &[0, 1, 0, 1], &[9, 0, 17]] {
        for width in 1..=9 {
            for stride in -18..=18isize {
                let offsets: Vec<_> = offsets.iter().map(|offset| offset * width).collect();
                let (span, row_bytes) = ((ROWS - 1) * stride.unsigned_abs(), offsets.len() * width);
                // The source has no byte to spare, at either end.
                let source = bytes(span + offsets.iter().max().unwrap() + width);
                let from = Strided { bytes: &source, start: if stride < 0 { span } else { 0 }, stride };
                let starts = (0..ROWS as isize).map(|row| from.start.wrapping_add_signed(row * stride));
                let runs = starts.flat_map(|start| offsets.iter().map(move |offset| start + offset));
                let mut expected: Vec<_> = runs.flat_map(|at| &source[at..][..width]).copied().collect();
                expected.extend([255; 16]);
                for isa in Isa::available() {
                    let mut to = vec![255; expected.len()];
                    copy::pattern(isa, from, &offsets, width, MatMut::new(&mut to, ROWS, row_bytes));
                    assert!(to == expected, "{isa:?}: {width} bytes at {offsets:?}, every {stride}");
                }
            }
        }
    }
}

#[test]
fn thin_matrices_are_transposed_both_ways() {
    for size in [1, 2, 4] {
        for (short, long) in (1..=17).flat_map(|short| [9, 16, 32, 53].map(|long| (short, long))) {
            for ((rows, columns), gap) in
                [(short, long), (long, short)].into_iter().flat_map(|sides| [(sides, 0), (sides, 4)])
            {
                let (stride, row_bytes) = (rows * size + gap, columns * size);
                let from = bytes(columns * stride - gap);
                let mut expected = vec![255; rows * (row_bytes + gap) + 16];
                for (row, byte) in (0..rows).flat_map(|row| (0..row_bytes).map(move |byte| (row, byte))) {
                    expected[row * (row_bytes + gap) + byte] =
                        from[byte / size * stride + row * size + byte % size];
                }
                for isa in Isa::available() {
                    let mut to = vec![255; expected.len()];
                    let mut matrix = MatMut::new(&mut to, rows, row_bytes + gap);
                    transpose(isa, size, &from, stride, matrix.block(0..rows, 0..row_bytes));
                    assert!(
                        to == expected,
                        "{isa:?}: {rows} x {columns} of {size} bytes, with gaps of {gap}"
                    );
                }
            }
        }
    }
}

/// Checks a layer on one tensor. `source` gives the input's coordinates for those of an output, or `None` for zero.
fn check_movement(
    layer: impl Into<Layer>,
    dims: &[usize],
    source: impl Fn(&[usize]) -> Option<Vec<usize>>,
) -> Result<()> {
    let layer = layer.into();
    let strides = Shape::new(dims)?.strides();
    let number = |offset: usize| (1 + offset % 251) as f64;
    for dtype in [DataType::U8, DataType::F32] {
        let x = Tensor::from_fn(TensorInfo::new(dtype, dims)?, number)?;
        let info = layer.infer(&[Some(x.info())])?.remove(0);
        let (shape, output_strides) = (*info.shape(), info.shape().strides());
        let expected = Tensor::from_fn(info, |position| {
            let at: Vec<_> = output_strides
                .iter()
                .zip(shape.iter())
                .map(|(stride, extent)| position / stride % extent)
                .collect();
            source(&at).map_or(0.0, |from| {
                number(from.iter().zip(&strides).map(|(index, stride)| index * stride).sum())
            })
        })?;
        for isa in Isa::available() {
            let y = run_layer(&Simd::with_isa(isa), layer.clone(), &[x.view()])?.remove(0);
            assert!(y == expected, "{isa:?}: {layer:?} of {}", x.info());
        }
    }
    Ok(())
}

#[test]
fn short_inner_axes_are_moved_as_patterns() -> Result<()> {
    let backwards = |len: usize| SliceAxis::clamped(len, None, None, -1);
    let axes = vec![SliceAxis::range(0..3), backwards(200)?, backwards(3)?];
    check_movement(Layer::Slice(axes), &[3, 200, 3], |at| Some(vec![at[0], 199 - at[1], 2 - at[2]]))?;
    let tiled = Layer::Broadcast(Shape::new(&[300, 3, 2])?);
    check_movement(tiled, &[300, 1, 2], |at| Some(vec![at[0], 0, at[2]]))?;
    let doubled = Layer::Broadcast(Shape::new(&[20, 2, 90, 2])?);
    check_movement(doubled, &[20, 1, 90, 1], |at| Some(vec![at[0], 0, at[2], 0]))?;
    check_movement(Transpose::from_sources(&[0, 2, 1]), &[50, 7, 9], |at| Some(vec![at[0], at[2], at[1]]))
}

#[test]
fn stacks_of_small_planes_are_padded() -> Result<()> {
    const DIMS: [usize; 4] = [3, 70, 3, 4];

    for mode in [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
        for amounts in [[[0, 0], [0, 0], [1, 2], [2, 1]], [[1, 0], [2, 1], [1, 1], [0, 3]]] {
            let along = |axis: usize, index: usize| {
                mode.source(index as isize - amounts[axis][0] as isize, DIMS[axis])
            };
            let source =
                |at: &[usize]| at.iter().enumerate().map(|(axis, &index)| along(axis, index)).collect();
            check_movement(Pad { amounts: amounts.into(), mode }, &DIMS, source)?;
        }
    }
    Ok(())
}

/// Adds updates of 1, 2, 3 and so on to two rows of 100 constant elements, at constant indices.
fn scatter_add(isa: Isa, held: f32, indices: &[i64]) -> Result<Tensor> {
    let updates =
        Tensor::from_fn(TensorInfo::new(DataType::F32, &[2, indices.len()])?, |at| at as f64 + 1.0)?;
    let mut graph = StaticGraph::new(Arc::new(Simd::with_isa(isa)));
    let x = graph.constant(Tensor::from_slice(&[2, 100], &[held; 200])?);
    let indices = graph.constant(Tensor::from_slice(&[indices.len()], indices)?);
    let input = graph.input(updates.info().clone());
    let scatter = Scatter { places: Gather::Slices { axis: 1, batch_dims: 0 }, op: ScatterOp::Add };
    graph.layer(scatter, [x, indices, input])?;
    let operation = graph.operation(&graph.nodes[0]);
    Ok(evaluate(&Simd::with_isa(isa), &operation, &[(input, updates.view())], &Sequential)?.remove(0))
}

#[test]
fn overlapping_runs_of_constant_indices_add_up() -> Result<()> {
    let mut indices: Vec<i64> = (0..62)
        .chain(1..34)
        .chain((5..99).step_by(2))
        .chain((2..100).step_by(3))
        .chain((0..60).step_by(5))
        .chain([7; 9])
        .chain(-16..0)
        .chain([3, 2])
        .collect();
    for isa in Isa::available() {
        for held in [0.0, 0.5] {
            let mut expected = [held; 200];
            for (at, index) in indices.repeat(2).into_iter().enumerate() {
                expected[at / indices.len() * 100 + index.rem_euclid(100) as usize] += at as f32 + 1.0;
            }
            assert_eq!(scatter_add(isa, held, &indices)?, Tensor::from_slice(&[2, 100], &expected)?);
        }
    }
    indices.push(100);
    let result = scatter_add(Isa::best(), 0.0, &indices);
    assert!(matches!(result, Err(Error::IndexOutOfRange { index: 100, len: 100 })), "{result:?}");
    Ok(())
}
