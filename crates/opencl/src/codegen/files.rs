//! The files in `kernels/`, compiled into the crate. Each starts by saying what it computes and what it expects.

pub const CEILINGS: &str = include_str!("../../kernels/ceilings.cl");
pub const COMBINE: &str = include_str!("../../kernels/combine.cl");
pub const CONCAT: &str = include_str!("../../kernels/concat.cl");
pub const DEPTHWISE: &str = include_str!("../../kernels/depthwise.cl");
pub const ELEMENTWISE: &str = include_str!("../../kernels/elementwise.cl");
pub const FAULT: &str = include_str!("../../kernels/fault.cl");
pub const GATHER: &str = include_str!("../../kernels/gather.cl");
pub const GEMM: &str = include_str!("../../kernels/gemm.cl");
pub const GEMM_PORTABLE: &str = include_str!("../../kernels/gemm_portable.cl");
pub const GEMM_TENSOR: &str = include_str!("../../kernels/gemm_tensor.cl");
pub const GEMM_TILE: &str = include_str!("../../kernels/gemm_tile.cl");
pub const INTEGER_LSTM: &str = include_str!("../../kernels/integer_lstm.cl");
pub const NORMALIZE: &str = include_str!("../../kernels/normalize.cl");
pub const PACK: &str = include_str!("../../kernels/pack.cl");
pub const PAD: &str = include_str!("../../kernels/pad.cl");
pub const POOL: &str = include_str!("../../kernels/pool.cl");
pub const PRELUDE: &str = include_str!("../../kernels/prelude.cl");
pub const RECURRENCE: &str = include_str!("../../kernels/recurrence.cl");
pub const RECURRENT_STEPS: &str = include_str!("../../kernels/recurrent_steps.cl");
pub const REDUCE: &str = include_str!("../../kernels/reduce.cl");
pub const RESIZE: &str = include_str!("../../kernels/resize.cl");
pub const SOFTMAX_PARTS: &str = include_str!("../../kernels/softmax_parts.cl");
pub const STATISTICS: &str = include_str!("../../kernels/statistics.cl");
pub const TRANSPOSE: &str = include_str!("../../kernels/transpose.cl");
pub const UPDATE: &str = include_str!("../../kernels/update.cl");
