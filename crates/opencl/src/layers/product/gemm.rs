//! Every product but the depthwise ones, as tiles of a matrix product.

use inferrite_core::{DataType, Result};

use super::problem::{Gathering, Terms};
use super::tiles::{Unit, Variant, variants};
use super::{Corrections, Product};
use crate::codegen::{Epilogue, Kernel, Layout, Place, Recipe, Source};

/// The operands as rows of chunks.
struct Operands {
    x: Place,
    w: Place,
    /// The weights' zero points, unless all are zero.
    zero_points: Option<Place>,
    corrections: Corrections,
}

impl Product<'_> {
    pub(super) fn gemm(self) -> Result<Recipe> {
        let (problem, weights) = (self.problem, self.job.head.input(1));
        let (mut start, mut corrections) = (Recipe::new("", problem.arithmetic()), Corrections::default());
        let x = self.input(&mut start, problem.x, problem.lanes(), &mut corrections)?;
        let w = match weights.constant {
            Some(constant) => self.weights_in_rows(constant)?,
            None => self.in_rows(&mut start, weights.into(), problem.w, problem.lanes()),
        };
        let mut zero_points = None;
        if let Some(constant) = weights.constant.filter(|_| problem.terms != Terms::Floats) {
            corrections.weight_sums = Some(self.weight_sums(constant)?);
            let all = self.signed_zero_points();
            zero_points = all.iter().any(|&zero_point| zero_point != 0).then(|| Place::table(&all));
        }
        let operands = Operands { x, w, zero_points, corrections };
        self.choose(&variants(problem, self.job.device()), |variant| {
            self.tiled(start.clone(), variant, &operands)
        })
    }

    fn tiled(self, mut recipe: Recipe, variant: Variant, operands: &Operands) -> Result<Recipe> {
        let (Variant { tile, parts }, outputs) = (variant, self.job.y().elements());
        let ptx = self.job.device().ptx;
        recipe.record.algorithm = variant.to_string().into();
        recipe.record.instruction_set = match tile.unit {
            Unit::Tensor => "mma.sync".into(),
            Unit::Portable if ptx >= 61 && self.problem.terms != Terms::Floats => "dp4a".into(),
            Unit::Portable => recipe.record.instruction_set,
        };

        let mut kernel = self.multiplication(variant, operands);
        let longest_run = if tile.unit == Unit::Tensor && parts == 1 { 8 } else { 4 };
        let width =
            [longest_run, 4].into_iter().find(|&run| self.problem.columns.is_multiple_of(run)).unwrap_or(1);
        if parts == 1 {
            self.conclude(&mut kernel, width, &operands.corrections)?;
            return Ok(recipe.with(kernel));
        }
        let (ctype, dtype) = self.sum_type();
        let sums = Source::new(recipe.scratch(parts * outputs * dtype.size()), dtype);
        Epilogue::new(&mut kernel, width, ctype).store_as("result", dtype, sums.place.clone());
        let file = include_str!("../../../kernels/combine.cl");
        let mut combine = Kernel::over("combine", file, self.job.device(), outputs / width);
        self.conclude(combine.int("parts", parts).vectors("x", &sums, width), width, &operands.corrections)?;
        Ok(recipe.with(kernel).with(combine))
    }

    /// The kernel of `gemm.cl`, less its epilogue.
    fn multiplication(self, Variant { tile, parts }: Variant, operands: &Operands) -> Kernel {
        let problem = self.problem;
        let (rows, columns, chunks, groups) =
            (problem.rows, problem.columns, problem.chunks(), problem.groups);
        let (row_tiles, column_tiles) = (rows.div_ceil(tile.rows), columns.div_ceil(tile.columns));
        let work_groups = problem.products() * parts * row_tiles * column_tiles;
        let mut kernel =
            Kernel::new("gemm", include_str!("../../../kernels/gemm.cl"), work_groups, tile.group_size());
        kernel.include(match tile.unit {
            Unit::Portable => include_str!("../../../kernels/gemm_portable.cl"),
            Unit::Tensor => include_str!("../../../kernels/gemm_tensor.cl"),
        });
        kernel.include(include_str!("../../../kernels/gemm_tile.cl"));
        kernel
            .define("TILE_ROWS", tile.rows)
            .define("TILE_COLUMNS", tile.columns)
            .define("TILE_DEPTH", tile.depth);
        kernel
            .define("EACH_ROWS", tile.each[0])
            .define("EACH_COLUMNS", tile.each[1])
            .define("STAGES", tile.stages);
        kernel.flag(&format!("TERMS_{:?}", problem.arithmetic()), true);
        kernel.define(
            "PTX_TERMS",
            match problem.arithmetic() {
                DataType::U8 => r#""u""#,
                DataType::I8 => r#""s""#,
                DataType::BF16 => r#""bf""#,
                _ => r#""f""#,
            },
        );

        kernel.reads("x", "uint4", operands.x.clone()).reads("w", "uint4", operands.w.clone());
        kernel.int("rows", rows).int("columns", columns).int("depth", problem.depth());
        kernel.divisor("row_tiles", row_tiles).divisor("column_tiles", column_tiles);
        kernel.flag("SPLIT", parts > 1).divisor("parts", parts).int("part_size", self.job.y().elements());
        kernel.int("steps", problem.depth().div_ceil(tile.depth).div_ceil(parts));

        let [of_x, of_w, batch] = &problem.batch;
        let matrices =
            |of| if groups > 1 { Layout::new(&[groups], &[1]) } else { Layout::broadcast(of, batch) };
        kernel.layout("x_matrix", &matrices(of_x).field(0, if groups > 1 { chunks } else { rows * chunks }));
        kernel.layout("w_matrix", &matrices(of_w).field(0, columns));
        kernel.int("y_matrix", if groups > 1 { columns } else { rows * columns });
        kernel.int("x_pitch", groups * chunks).int("y_pitch", groups * columns);

        kernel
            .flag("OFFSET_WEIGHTS", operands.zero_points.is_some())
            .flag("WINDOWED", problem.gathering.is_some());
        if let Some(zero_points) = &operands.zero_points {
            kernel.reads("w_zero_points", "int", zero_points.clone());
        }
        if let Some(Gathering { sweeps, crop }) = problem.gathering {
            kernel
                .flag("TRANSPOSED", crop.is_some())
                .divisor("channels", chunks)
                .divisor("taps_x", sweeps.0[1].kernel);
            self.define_zero_point(&mut kernel, &operands.corrections);
            for ((sweep, axis), crop) in sweeps.named().zip(crop.unwrap_or_default()) {
                let name = |stem| format!("{stem}_{axis}");
                kernel.int(&name("inputs"), sweep.input).divisor(&name("outputs"), sweep.output);
                kernel.divisor(&name("stride"), sweep.stride).int(&name("dilation"), sweep.dilation);
                kernel.signed(&name("before"), sweep.pad_before as isize - crop);
            }
        }
        kernel
    }
}
