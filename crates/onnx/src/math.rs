//! What ONNX's lowerings need beyond the methods of [`StaticGraph`].

use inferrite_core::{DataType, StaticGraph, TensorInfo, ValueId, ensure};

use crate::node::Lowered;

const MAX_TABLE: usize = 1 << 26;

pub trait Math {
    fn list(&self, x: ValueId) -> Lowered<Vec<i64>>;
    fn table(&mut self, dtype: DataType, dims: &[usize], at: impl FnMut(usize) -> f64) -> Lowered;
    fn widened(&mut self, x: ValueId, formula: impl FnOnce(&mut Self, ValueId) -> Lowered) -> Lowered;
}

impl Math for StaticGraph {
    fn list(&self, x: ValueId) -> Lowered<Vec<i64>> {
        ensure!(self.info(x).elements() <= 1 << 16, "expected a short list, found {}", self.info(x));
        self.ints(x)
    }

    fn table(&mut self, dtype: DataType, dims: &[usize], at: impl FnMut(usize) -> f64) -> Lowered {
        let info = TensorInfo::new(dtype, dims)?;
        ensure!(info.elements() <= MAX_TABLE, "a table of {info} is above the limit of {MAX_TABLE} elements");
        self.computed(info, at)
    }

    fn widened(&mut self, x: ValueId, formula: impl FnOnce(&mut Self, ValueId) -> Lowered) -> Lowered {
        let dtype = self.dtype(x);
        let narrow = matches!(dtype, DataType::F16 | DataType::BF16 | DataType::F32);
        let wide = self.cast(x, if narrow { DataType::F32 } else { DataType::F64 })?;
        let result = formula(self, wide)?;
        self.cast(result, dtype)
    }
}
