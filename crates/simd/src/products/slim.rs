//! Float convolutions with only a few output channels, such as the last layer of a segmentation network.

use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{Format, dot_products};
use inferrite_kernels::{Isa, MatMut};

use super::dense::BLOCK;
use super::epilogue::{Bytes, Epilogue};
use super::geometry::Geometry;
use super::patches::Patches;
use super::stage::{self, Call, Grain, Stage};
use super::unit::{Arithmetic, Unit};

/// The filter as it is stored.
struct Weights(AlignedBytes);

pub(super) struct Slim {
    geometry: Geometry,
    patches: Patches,
    weights: Arc<Weights>,
    epilogue: Epilogue,
}

/// The cycles that one output pixel takes.
fn cycles(isa: Isa, geometry: &Geometry) -> usize {
    let layout = Patches::layout(geometry, Format::f32(isa));
    geometry.outputs * (layout.segments * (layout.segment_len.div_ceil(isa.lanes()) + 2) + 8)
}

impl Slim {
    /// Whether this beats a matrix product, which spends half a cycle on each weight of a single vector.
    pub fn is_faster(isa: Isa, unit: &Unit<'_>) -> bool {
        let geometry = &unit.geometry;
        // A filter over one channel is signal processing, whose quiet results are often put through a logarithm.
        // That magnifies rounding, so these keep the order of summation that other engines have.
        let plain = geometry.channels > 1
            && geometry.groups == 1
            && !unit.filter.transposed
            && unit.filter.spread == 1;
        let few =
            geometry.outputs < isa.lanes() && cycles(isa, geometry) < geometry.taps() * geometry.depth() / 2;
        unit.arithmetic == Arithmetic::Float && plain && few
    }

    pub fn new(isa: Isa, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let (geometry, format, filter) = (unit.geometry, Format::f32(isa), unit.filter.constant);
        let copy = || Ok((Weights(AlignedBytes::copy_of(filter.read()?.bytes())), filter.info().byte_len()));
        let bytes = Bytes::new(&unit.arithmetic, format.operand());
        Ok(Self {
            geometry,
            patches: Patches::new(geometry, &Patches::layout(&geometry, format), bytes, BLOCK),
            weights: context.weights.get_or_pack([filter.id()], &[], copy)?,
            epilogue: Epilogue::new(isa, unit, format.operand(), &[])?,
        })
    }
}

impl Stage for Slim {
    fn run(&self, call: &Call<'_>, [pixel, _]: [usize; 2], mut output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let (epilogue, mut done) = (&self.epilogue, 0);
        while done < output.rows() {
            let (lhs, count) = self.patches.gather(call, pixel + done, output.rows() - done, scratch);
            let mut target = output.block(done..done + count, 0..output.columns());
            dot_products(
                epilogue.isa,
                &lhs,
                bytemuck::cast_slice(&self.weights.0),
                &epilogue.start,
                target.reborrow().cast(),
            );
            epilogue.add_and_clamp(call, [pixel + done, 0], target.reborrow().cast());
            epilogue.activate(target);
            done += count;
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.patches.scratch_bytes()
    }

    fn grain(&self, _: &crate::cpu::CpuModel) -> Grain {
        let cycles = self.geometry.pixels() * cycles(self.epilogue.isa, &self.geometry);
        Grain { unit: [self.patches.grain(), self.geometry.outputs], cycles, repeated: [0, 0], restaged: 0 }
    }

    fn record(&self) -> Record {
        stage::record("dot products".into(), Format::f32(self.epilogue.isa))
    }
}
