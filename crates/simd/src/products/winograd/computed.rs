//! Winograd's algorithm for floats whose weights a run computes. Each run packs, examines and transforms the filter
//! first, which pays if enough tiles then share it.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Executor, Record};
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::product::winograd::{Variant, floats};
use inferrite_kernels::{MatMut, RegionSize};

use super::choice::{cycles_per_image, cycles_to_beat, suits, transformed_weights};
use super::filter_stats::{ChannelUsage, FilterStats, examine_panel};
use super::weights::TransformedPanels;
use super::{RunFilter, Winograd};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::products::arithmetic::Arithmetic;
use crate::products::computed::ComputedGemm;
use crate::products::geometry::Geometry;
use crate::products::partition::WorkEstimate;
use crate::products::product::Product;
use crate::products::stage::{OutputIndex, Stage, StageInputs};

/// The most scratch that transformed weights may take.
const MAX_TRANSFORMED_BYTES: usize = 24 << 20;

/// The estimated cost of examining a weight.
const EXAMINING_CYCLES: usize = 1;

/// What [`Stage::prepare`] writes is a *record* for each panel, and then a summary of the whole filter:
///
/// ```text
/// record    │ transformed positions │ plain panel │ usage of each input channel │ whether it is trusted │
/// summary   │ factor of each input channel │ bias │ whether all are trusted │ whether channels are ignored │
/// ```
pub(in crate::products) struct ComputedWinograd {
    winograd: Winograd,
    /// Computes the tiles that the screen marks, or all if the filter is not trusted.
    gemm: ComputedGemm,
    /// Where the parts of a record start, and its size.
    plain_start: usize,
    usage_start: usize,
    verdict_start: usize,
    record_bytes: usize,
    /// How the records are divided between threads.
    split: Split,
}

/// The two flags at the end of the summary.
const SUMMARY_FLAGS: usize = 2;

/// The estimated cost of preparing the filter, beyond packing it.
fn preparing_cycles(cpu: &CpuModel, geometry: &Geometry, variant: Variant) -> usize {
    let writing = transformed_weights(geometry, variant) * size_of::<f32>() / cpu.memory_bytes_per_cycle;
    writing + EXAMINING_CYCLES * geometry.sum_len() * geometry.output_channels
}

impl ComputedWinograd {
    /// The fastest variant, if it clearly beats the implicit GEMM.
    pub fn variant_for(
        cpu: &CpuModel,
        Product { geometry, arithmetic, .. }: &Product<'_>,
    ) -> Option<Variant> {
        if *arithmetic != Arithmetic::Float || !suits(cpu.isa, geometry, arithmetic) {
            return None;
        }
        let format = ProductFormat::f32(cpu.isa);
        let cycles = |variant| {
            cycles_per_image(cpu, geometry, format, variant)
                .saturating_add(preparing_cycles(cpu, geometry, variant) / geometry.batch)
        };
        [Variant::F4, Variant::F2]
            .into_iter()
            .filter(|&variant| {
                transformed_weights(geometry, variant) <= MAX_TRANSFORMED_BYTES / size_of::<f32>()
            })
            .min_by_key(|&variant| cycles(variant))
            .filter(|&variant| cycles(variant) < cycles_to_beat(geometry, format))
    }

    pub fn new(cpu: &CpuModel, variant: Variant, product: &Product<'_>) -> Result<Self> {
        let gemm = ComputedGemm::with_usual_panels(cpu, product)?;
        let geometry = product.geometry;
        let winograd = Winograd::new(geometry, &product.arithmetic, variant, ProductFormat::f32(cpu.isa));
        let plain_start = padded(winograd.transformed_panel_bytes());
        let usage_start = plain_start + winograd.layout.panel_bytes;
        let verdict_start = usage_start + geometry.input_channels * size_of::<ChannelUsage>();
        let threads = (preparing_cycles(cpu, &geometry, variant) / cpu.min_cycles_per_thread).max(1);
        let split = Split { region: RegionSize::whole_rows(1), threads, scratch: 0 };
        Ok(Self {
            winograd,
            gemm,
            plain_start,
            usage_start,
            verdict_start,
            record_bytes: padded(verdict_start + 1),
            split,
        })
    }

    fn records_bytes(&self) -> usize {
        self.winograd.layout.total_panels() * self.record_bytes
    }

    /// The size of the summary's floats.
    fn terms_bytes(&self) -> usize {
        let Geometry { input_channels, output_channels, .. } = self.winograd.geometry;
        (input_channels + output_channels) * size_of::<f32>()
    }

    fn write_record(&self, stored: &[u8], index: usize, record: &mut [u8]) {
        let Winograd { variant, format, layout, .. } = self.winograd;
        let (record, verdict) = record.split_at_mut(self.verdict_start);
        let (record, usage) = record.split_at_mut(self.usage_start);
        let (transformed, plain) = record.split_at_mut(self.plain_start);
        self.gemm.pack_floats(stored, index, plain);
        let (plain, usage) = (cast_slice(&plain[..layout.used_bytes(index)]), cast_slice_mut(usage));
        usage.fill(ChannelUsage::UNUSED);
        verdict[0] = examine_panel(plain, usage).into();
        floats::transform_filter(variant, format.isa(), plain, cast_slice_mut(transformed));
    }
}

impl Stage for ComputedWinograd {
    fn prepared_bytes(&self) -> usize {
        self.records_bytes() + self.terms_bytes() + SUMMARY_FLAGS
    }

    fn prepare(&self, inputs: &StageInputs<'_>, prepared: &mut [u8], executor: &dyn Executor) {
        let (records, summary) = prepared.split_at_mut(self.records_bytes());
        let rows = MatMut::new(records, self.winograd.layout.total_panels(), self.record_bytes);
        self.split.run(executor, rows, &mut [], &|origin, mut record, _| {
            self.write_record(inputs.computed.weights, origin.row, record.row(0));
        });

        let records = records.chunks_exact(self.record_bytes);
        let (terms, flags) = summary.split_at_mut(self.terms_bytes());
        let (factors, bias) =
            cast_slice_mut::<_, f32>(terms).split_at_mut(self.winograd.geometry.input_channels);
        let mut has_ignored_channels = false;
        for (channel, factor) in factors.iter_mut().enumerate() {
            let usage = records.clone().fold(ChannelUsage::UNUSED, |usage, record| {
                usage.with(cast_slice(&record[self.usage_start..self.verdict_start])[channel])
            });
            *factor = usage.factor;
            has_ignored_channels |= usage.is_ignored_by_some();
        }
        match inputs.computed.bias {
            Some(given) => bias.copy_from_slice(cast_slice(given)),
            None => bias.fill(0.0),
        }
        let is_trusted = records.clone().all(|record| record[self.verdict_start] != 0);
        flags.copy_from_slice(&[is_trusted, has_ignored_channels].map(u8::from));
    }

    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let (records, summary) = inputs.computed.prepared.split_at(self.records_bytes());
        let (terms, flags) = summary.split_at(self.terms_bytes());
        let (channel_factors, float_bias) = cast_slice(terms).split_at(self.winograd.geometry.input_channels);
        let [is_trusted, has_ignored_channels] = [flags[0] != 0, flags[1] != 0];
        let direct_sums = |at, output: MatMut<'_, u8>, scratch: &mut [u8]| {
            self.gemm.run_packed(
                inputs,
                (&records[self.plain_start..], self.record_bytes),
                at,
                output,
                scratch,
            );
        };
        if !is_trusted {
            return direct_sums(at, output, scratch);
        }
        let filter = RunFilter {
            panels: TransformedPanels { bytes: records, pitch: self.record_bytes },
            float_bias,
            epilogue: None,
            stats: Some(FilterStats { channel_factors, has_ignored_channels }),
            direct_sums: &direct_sums,
        };
        self.winograd.run(inputs, &filter, at, output, scratch);
    }

    fn scratch_bytes(&self) -> usize {
        self.winograd.scratch_bytes(self.gemm.patch_scratch_bytes())
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        self.winograd.estimate(cpu)
    }

    fn record(&self) -> Record {
        let record = self.winograd.record();
        Record { algorithm: format!("{}, transforming the filter", record.algorithm).into(), ..record }
    }
}
