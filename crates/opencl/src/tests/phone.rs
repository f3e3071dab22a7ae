//! The two families of kernels for products, whichever the device would get, and the arithmetic of phones' GPUs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use inferrite_core::backend::{
    Backend, Context, Domain, Operation, PlanResources, Precision, Prepared, Sequential, Unsupported,
};
use inferrite_core::layer::{MatMul, TransposeConv};
use inferrite_core::{DataType, Error, Result, Tensor, TensorInfo};

use super::products::{Channels, ConvTypes, bytes, convolution, floats, quantized};
use super::{Case, Outcome};
use crate::codegen::KernelSequence;
use crate::workload::OpenClWorkload;
use crate::{CacheDir, CompileContext, DeviceInfo, OpenCl, Options};

/// The device, with the kernels that stage tiles in local memory.
pub(super) static DESKTOP: LazyLock<OpenCl> = LazyLock::new(|| described_as(DeviceInfo::pose_as_desktop));
/// The device, with the kernels that a Mali gets.
pub(super) static PHONE: LazyLock<OpenCl> = LazyLock::new(|| described_as(DeviceInfo::pose_as_phone));

fn described_as(change: fn(&mut DeviceInfo)) -> OpenCl {
    let open = || CompileContext::new(&Options::default().with_cache(CacheDir::Off));
    OpenCl::new(DeviceInfo::while_changed(change, open).unwrap_or_else(|error| panic!("{error}")))
}

/// Describes a Mali as Arm's own driver does.
fn pose_with_arms_driver(device: &mut DeviceInfo) {
    device.pose_as_phone();
    device.extensions = "cl_arm_integer_dot_product_int8 cl_arm_integer_dot_product_accumulate_int8".into();
    device.has_fast_byte_products = true;
}

/// A backend, made to take one variant of each product.
#[derive(Clone, Copy)]
pub(super) struct Variant<'a> {
    backend: &'a OpenCl,
    index: usize,
    precision: Precision,
    /// Macros to define in each program.
    macros: &'a [(&'a str, &'a str)],
}

impl<'a> Variant<'a> {
    pub fn of(backend: &'a OpenCl, index: usize) -> Self {
        Self { backend, index, precision: Precision::F32, macros: &[] }
    }

    fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The kernels for a case that is one chain.
    fn kernels(self, case: &Case) -> Result<KernelSequence> {
        let resources = PlanResources::default();
        let context = resources.context(self.precision, &Sequential);
        self.backend.kernels_for(&case.operations(), &context, Some(self.index))
    }

    /// This variant of a case and the later ones, with their kernels.
    pub fn and_later(self, case: &Case) -> Result<Vec<(Self, KernelSequence)>> {
        let mut variants = Vec::new();
        for index in self.index.. {
            let variant = Self { index, ..self };
            match variant.kernels(case) {
                Err(Error::Unsupported(Unsupported::Setting { .. })) if index > self.index => break,
                kernels => variants.push((variant, kernels?)),
            }
        }
        Ok(variants)
    }
}

impl Backend for Variant<'_> {
    fn name(&self) -> &str {
        "variant"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        self.backend.is_supported(operation)
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        self.backend.claim(chain, context)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let context = Context { precision: self.precision, ..*context };
        let mut sequence = self.backend.kernels_for(chain, &context, Some(self.index))?;
        for kernel in &mut sequence.kernels {
            for (name, value) in self.macros {
                kernel.define(name, value);
            }
        }
        let context = self.backend.context();
        Ok(OpenClWorkload::new(context, context.device(), sequence)?.into())
    }

    fn domain(&self) -> Option<&dyn Domain> {
        self.backend.domain()
    }
}

/// The types of a product whose input is quantized when it runs.
fn dynamic() -> Result<ConvTypes> {
    Ok(ConvTypes { filter: quantized(DataType::I8, 0.5, 0)?, ..floats(DataType::F32) })
}

/// A product of `rows` by `depth` by `columns` with constant weights, and a bias.
fn dense(types: ConvTypes, [rows, depth, columns]: [usize; 3]) -> Result<Case> {
    let mut case = Case::new();
    let x = case.input(types.input, &[rows, depth])?;
    let operands =
        [x, case.constant(types.filter, &[depth, columns])?, case.constant(types.bias, &[columns])?];
    case.graph.layer_as(MatMul::default(), operands, &types.output)?;
    Ok(case)
}

/// A batch of products whose weights change between runs, as in attention.
pub(super) fn two_inputs(dtype: DataType) -> Result<Case> {
    let mut case = Case::new();
    let operands = [case.input(dtype, &[2, 1, 7, 18])?, case.input(dtype, &[3, 18, 10])?];
    case.graph.layer(MatMul::default(), operands)?;
    Ok(case)
}

/// A transposed convolution with two groups, whose output is cut at the top and extended at the left.
pub(super) fn transposed(types: ConvTypes, stride: usize) -> Result<Case> {
    let mut case = Case::new();
    let operands = [case.input(types.input, &[2, 2, 5, 12])?, case.constant(types.filter, &[16, 2, 3, 6])?];
    let layer = TransposeConv {
        strides: vec![2, stride],
        dilations: vec![1, 2],
        crop: vec![1, -2],
        output: vec![3.into(), 17.into()],
        groups: 2,
    };
    case.graph.layer_as(layer, operands, &types.output)?;
    Ok(case)
}

/// A product of one row and one column of `f16`.
fn dot_product(x: &[f64], w: &[f64]) -> Result<Case> {
    let tensor = |values: &[f64], dims: &[usize]| {
        Tensor::from_fn(TensorInfo::new(DataType::F16, dims)?, |index| values[index])
    };
    let mut case = Case::new();
    let operands = [case.feed(tensor(x, &[1, x.len()])?), case.graph.constant(tensor(w, &[w.len(), 1])?)];
    case.graph.layer(MatMul::default(), operands)?;
    Ok(case)
}

/// Checks each tile, and the splits of one, for an exact result. Gives the number of variants that it ran.
pub(super) fn check_each_tile(first: Variant<'_>, case: &Case) -> Result<usize> {
    let mut variants = first.and_later(case)?;
    let tile_of = |kernels: &KernelSequence| kernels.record.algorithm.split(',').next().map(str::to_owned);
    let split_tile = tile_of(&variants[0].1);
    variants.retain(|(_, kernels)| !kernels.record.algorithm.contains(',') || tile_of(kernels) == split_tile);
    variants.iter().try_for_each(|(variant, _)| case.check(variant, 0.0))?;
    Ok(variants.len())
}

#[test]
fn a_device_without_local_memory_gets_a_kernel_without_barriers() -> Result<()> {
    let case = dense(floats(DataType::F32), [64, 64, 64])?;
    for (backend, is_staged) in [(&*DESKTOP, true), (&*PHONE, false)] {
        for (_, sequence) in Variant::of(backend, 0).and_later(&case)? {
            let text = sequence.kernels[0].source_text(backend.context().device());
            assert_eq!([text.contains("barrier("), text.contains("local uint4")], [is_staged; 2]);
        }
    }
    Ok(())
}

#[test]
fn the_default_tile_suits_the_shape() -> Result<()> {
    let algorithm = |sizes| -> Result<_> {
        Ok(Variant::of(&PHONE, 0).kernels(&dense(floats(DataType::F32), sizes)?)?.record.algorithm)
    };
    assert_eq!(algorithm([256, 64, 256])?, "register GEMM 4x4");
    let single_row = algorithm([1, 1024, 256])?;
    assert!(single_row.starts_with("register GEMM 1x") && single_row.contains("split-K"), "{single_row}");
    Ok(())
}

#[test]
fn every_register_tile_convolves() -> Result<()> {
    // Each tap has more chunks than one run takes, and a part of the depth starts within a tap.
    let case = convolution(floats(DataType::F32), Channels { inputs: 134, groups: 1, outputs: 20 })?;
    assert!(check_each_tile(Variant::of(&PHONE, 0), &case)? > 5);
    Ok(())
}

#[test]
fn register_tiles_take_every_type_and_kind_of_product() -> Result<()> {
    let grouped = Channels { inputs: 40, groups: 2, outputs: 48 };
    let cases = [
        convolution(floats(DataType::BF16), grouped)?,
        dense(floats(DataType::F16), [3, 70, 21])?,
        dense(dynamic()?, [1, 300, 20])?,
        transposed(floats(DataType::F32), 1)?,
        transposed(floats(DataType::F32), 20)?,
        transposed(bytes(DataType::I8, 3)?, 3)?,
    ];
    cases.iter().try_for_each(|case| case.check(&Variant::of(&PHONE, 0), 0.0))?;
    check_each_tile(Variant::of(&PHONE, 0), &transposed(floats(DataType::F32), 3)?).map(drop)
}

/// No driver that the tests meet has Arm's functions, so macros stand in. Like them, they refuse to mix signs.
#[test]
fn arms_dot_products_are_exact() -> Result<()> {
    const MACROS: &[(&str, &str)] = &[
        ("SUM_OF_LANES(v)", "((v).x + (v).y + (v).z + (v).w)"),
        ("arm_dot(a, b)", "SUM_OF_LANES(convert_int4(a) * convert_int4(1 ? (b) : (a)))"),
        ("arm_dot_acc(a, b, sum)", "((uint)(sum) + (uint)arm_dot(a, b))"),
    ];

    let newer = described_as(pose_with_arms_driver);
    let older = described_as(|device| {
        device.pose_as_phone();
        device.pose_as_desktop();
        device.extensions = "cl_arm_integer_dot_product_int8".into();
    });
    let case_of = |types| convolution(types, Channels { inputs: 20, groups: 1, outputs: 20 });
    let (unsigned, signed) = (case_of(bytes(DataType::U8, 140)?)?, case_of(bytes(DataType::I8, 0)?)?);
    for (backend, extension) in [(&newer, "accumulate_int8"), (&older, "product_int8")] {
        let first = Variant { macros: MACROS, ..Variant::of(backend, 0) };
        assert!(first.kernels(&signed)?.record.instruction_set.ends_with(extension));
        signed.check(&first, 0.0)?;
        unsigned.check(&first, 0.0)?;
    }
    // Only a fast dot product has tiles of several rows.
    assert!(check_each_tile(Variant { macros: MACROS, ..Variant::of(&newer, 0) }, &unsigned)? >= 4);
    Ok(())
}

#[test]
fn halves_are_multiplied_only_with_permission() -> Result<()> {
    // The first product needs 12 bits, and so is rounded to 2,400 in `f16`.
    let case = dot_product(&[49.0, 48.0], &[49.0, -50.0])?;
    for backend in [&*DESKTOP, &*PHONE] {
        let by_default = Variant::of(backend, 0);
        case.check(&by_default, 0.0)?;
        assert_ne!(by_default.kernels(&case)?.record.instruction_set, "cl_khr_fp16");

        let permitted = by_default.with_precision(Precision::F16);
        let has_halves = backend.context().device().has_half_arithmetic();
        let record = permitted.kernels(&case)?.record;
        assert_eq!(record.instruction_set == "cl_khr_fp16", has_halves);
        if !record.instruction_set.contains("mma") {
            assert_eq!(record.arithmetic, if has_halves { DataType::F16 } else { DataType::F32 });
        }
        assert_eq!(case.run(&permitted)?.view().to_f64s(), [if has_halves { 0.0 } else { 1.0 }]);
    }
    Ok(())
}

#[test]
fn long_sums_of_halves_neither_overflow_nor_stall() -> Result<()> {
    // The sum climbs in steps of 65 to four times the greatest `f16`, and falls back to 4,096.
    let w: Vec<_> = (0..8192).map(|index| if index < 4096 { 65.0 } else { -64.0 }).collect();
    let case = dot_product(&vec![1.0; w.len()], &w)?;
    for backend in [&*DESKTOP, &*PHONE] {
        case.check(&Variant::of(backend, 0).with_precision(Precision::F16), 0.0)?;
    }
    let permitted = Variant::of(&PHONE, 0).with_precision(Precision::F16);
    for groups in [1, 24] {
        convolution(floats(DataType::F16), Channels { inputs: 24, groups, outputs: 24 })?
            .check(&permitted, 0.0)?;
    }
    Ok(())
}

/// Writes the programs that `cargo xtask mali` compiles, as `<type>_<case>_<tile>.cl`.
#[test]
#[ignore = "`cargo xtask mali` runs it"]
fn write_programs_for_mali() -> Outcome {
    /// Mesa lacks Arm's dot product. One multiplication of whole words needs the same registers.
    const IN_PLACE_OF_ARMS: &str = "#define arm_dot_acc(a, b, sum) (as_uint(a) * as_uint(b) + (sum))\n";

    let folder = PathBuf::from(env::var_os("INFERRITE_MALI_PROGRAMS").ok_or("no folder is named")?);
    let with_mesas_driver = described_as(|device| {
        device.pose_as_phone();
        device.extensions = "cl_khr_fp16 cl_khr_integer_dot_product".into();
        device.has_fast_byte_products = false;
    });
    let with_arms_driver = described_as(pose_with_arms_driver);
    let mesa = Variant::of(&with_mesas_driver, 0);
    let all_types = [
        ("f32", floats(DataType::F32), mesa, ""),
        ("f16", floats(DataType::F16), mesa, ""),
        ("half", floats(DataType::F16), mesa.with_precision(Precision::F16), ""),
        ("bf16", floats(DataType::BF16), mesa, ""),
        ("i8", bytes(DataType::I8, 0)?, mesa, ""),
        ("u8", bytes(DataType::U8, 140)?, mesa, ""),
        ("dynamic", dynamic()?, mesa, ""),
        ("arm-i8", bytes(DataType::I8, 0)?, Variant::of(&with_arms_driver, 0), IN_PLACE_OF_ARMS),
        ("arm-u8", bytes(DataType::U8, 140)?, Variant::of(&with_arms_driver, 0), IN_PLACE_OF_ARMS),
    ];
    for (type_name, types, first, preamble) in all_types {
        let window =
            |inputs, groups, outputs| convolution(types.clone(), Channels { inputs, groups, outputs });
        let mut cases = vec![("window", window(4, 1, 16)?), ("narrow", window(64, 1, 7)?)];
        if preamble.is_empty() {
            cases.push(("depthwise", window(16, 16, 16)?));
        }
        if ["f32", "half", "u8"].contains(&type_name) {
            cases.push(("dense", dense(types.clone(), [8, 16, 32])?));
            cases.push(("transposed", transposed(types.clone(), 2)?));
        }
        for (case_name, case) in cases {
            let mut programs = BTreeMap::new();
            for (_, sequence) in first.and_later(&case)? {
                let algorithm = &sequence.record.algorithm;
                let tile = algorithm.split([' ', ',']).find(|word| word.contains('x')).ok_or("no tile")?;
                let is_split = algorithm.contains("split");
                let product = &sequence.kernels[sequence.kernels.len() - 1 - usize::from(is_split)];
                // Only the narrow case is split, and only the tuner takes the largest depthwise block.
                if is_split == (case_name == "narrow") && tile != "4x2" {
                    programs.entry(tile.to_owned()).or_insert_with(|| product.clone());
                }
            }
            // Each takes seconds to compile. So the other types have only their largest tile, which sorts last.
            let wanted = if type_name == "f32" { programs.len() } else { 1 };
            for (tile, kernel) in programs.iter().rev().take(wanted) {
                let text = kernel.source_text(first.backend.context().device());
                fs::write(
                    folder.join(format!("{type_name}_{case_name}_{tile}.cl")),
                    [preamble, &text].concat(),
                )?;
            }
        }
    }
    Ok(())
}
