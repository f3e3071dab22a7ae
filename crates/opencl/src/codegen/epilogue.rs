//! The generated end of every kernel: it applies the fused elementwise layers to results, and stores them.
//!
//! It works on `WIDTH` neighbouring elements of the output, from `index` on, in two steps, so that a kernel can
//! have several loads in flight:
//!
//! ```c
//! void fetch(PARAMETERS, uint index, Operands* operands);
//! void finish(PARAMETERS, uint index, const Operands* operands, const Result* results);
//! ```

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{DataType, ElementType, Layer, Result, Shape, TensorInfo, ValueId, invalid};

use super::{Argument, Kernel, Layout, Place, Source, functions, number_type, stored_type, types};

/// Builds the code for one lane. Its methods take and give expressions, in which `result` is the kernel's.
pub struct Epilogue<'a> {
    kernel: &'a mut Kernel,
    width: usize,
    result_type: &'static str,
    fields: String,
    loads: String,
    statements: String,
    variables: usize,
}

impl<'a> Epilogue<'a> {
    pub fn new(kernel: &'a mut Kernel, width: usize, result_type: &'static str) -> Self {
        let (fields, loads, statements) = Default::default();
        Self { kernel, width, result_type, fields, loads, statements, variables: 0 }
    }

    /// Names an expression.
    pub fn bind(&mut self, ctype: &str, expression: &str) -> String {
        self.variables += 1;
        self.statements += &format!("        const {ctype} v{} = {expression};\n", self.variables);
        format!("v{}", self.variables)
    }

    pub fn float(&mut self, value: f32) -> String {
        self.kernel.fresh("float", Argument::Word(value.to_bits()))
    }

    pub fn int(&mut self, value: i32) -> String {
        self.kernel.fresh("int", Argument::Word(value as u32))
    }

    /// The stored element that a layout puts beside the output's.
    pub fn read(&mut self, source: &Source, layout: &Layout) -> String {
        let name = self.kernel.fresh_name();
        let repeats = layout.repeats(self.width);
        self.kernel.vectors(&name, source, if repeats { 1 } else { self.width });
        self.kernel.layout(&format!("{name}_at"), layout);
        self.fields += &format!("{name}_vector {name}; ");
        self.loads += &match repeats || layout.is_vectorised(self.width) {
            true => format!("    operands->{name}.bits = LOAD({name}, {name}_at(index));\n"),
            false => {
                format!("    EACH_LANE operands->{name}.lanes[lane] = {name}[{name}_at(index + lane)];\n")
            }
        };
        format!("operands->{name}.lanes[{}]", if repeats { "0" } else { "lane" })
    }

    /// The number that an operand, broadcast to `shape`, has there.
    pub fn read_number(&mut self, operand: Operand<'_>, shape: &Shape) -> String {
        let stored = self.read(&operand.into(), &Layout::broadcast(operand.info.shape(), shape));
        self.widen(&stored, operand.info)
    }

    pub fn widen(&mut self, stored: &str, info: &TensorInfo) -> String {
        let number = types::widen(stored, info.dtype(), self.grid(info));
        self.bind(number_type(info.element()), &number)
    }

    pub fn narrow(&mut self, number: &str, info: &TensorInfo) -> String {
        let stored = types::narrow(number, info.dtype(), self.grid(info));
        self.bind(stored_type(info.dtype()), &stored)
    }

    /// The stored element that is so many steps from the zero point of a tensor with one scale.
    pub fn round_onto(&mut self, steps: &str, zero_point: i32, dtype: DataType) -> String {
        let stored = types::round_onto(steps, &self.int(zero_point), dtype);
        self.bind(stored_type(dtype), &stored)
    }

    fn grid(&mut self, info: &TensorInfo) -> types::Grid {
        let quantization = info.quantization()?;
        let Some(axis) = quantization.axis() else { return self.kernel.grid(info.element()) };
        let tables = [Source::table(quantization.scales()), Source::table(quantization.zero_points())];
        Some(tables.map(|table| self.read(&table, &Layout::along(axis, info.shape()))))
    }

    /// The stored result of an elementwise layer, which takes the value `known` from there and not from memory.
    pub fn apply(&mut self, operation: &Operation<'_>, known: Option<(ValueId, &str)>) -> Result<String> {
        let (input, output) = (operation.input(0).info, operation.output().info);
        let mut operands = Vec::new();
        for &operand in operation.inputs.iter().flatten() {
            operands.push(match known {
                Some((id, stored)) if id == operand.id => stored.to_owned(),
                _ => self.read(&operand.into(), &Layout::broadcast(operand.info.shape(), output.shape())),
            });
        }
        match (operation.layer, QuantParams::of(input), QuantParams::of(output), &operands[..]) {
            (Layer::Select, _, _, [condition, a, b]) => {
                return Ok(self.bind(stored_type(output.dtype()), &format!("{condition} ? {a} : {b}")));
            }
            (Layer::Unary(op), Some(from), Some(to), [x])
                if input.dtype().size() + output.dtype().size() == 2 =>
            {
                let (name, table) = (self.kernel.fresh_name(), unary_table(*op, input.dtype(), &from, &to));
                self.kernel.reads(&name, stored_type(output.dtype()), Place::table(&table));
                return Ok(self.bind(stored_type(output.dtype()), &format!("{name}[(uchar){x}]")));
            }
            _ => {}
        }

        let formula = self.formula(operation.layer, input.element(), output.element());
        let mut formula = formula.ok_or_else(|| invalid!("{operation} is not elementwise"))?;
        for ((stored, operand), slot) in
            operands.iter().zip(operation.inputs.iter().flatten()).zip(["$a", "$b"])
        {
            formula = formula.replace(slot, &self.widen(stored, operand.info));
        }
        Ok(self.narrow(&formula, output))
    }

    fn formula(&mut self, layer: &Layer, from: &ElementType, to: &ElementType) -> Option<String> {
        let ctype = number_type(from);
        let fill = |formula: &str, settings: Vec<String>| {
            settings
                .iter()
                .zip(["$p", "$q"])
                .fold(formula.to_owned(), |text, (name, slot)| text.replace(slot, name))
        };
        Some(match *layer {
            Layer::Unary(op) if ctype == "float" => {
                let (formula, settings) = functions::real_unary(op);
                fill(formula, settings.into_iter().map(|setting| self.float(setting)).collect())
            }
            Layer::Unary(op) => {
                let (formula, settings) = functions::integer_unary(op, from.dtype)?;
                fill(
                    formula,
                    settings.into_iter().map(|n| self.kernel.fresh(ctype, Argument::Long(n))).collect(),
                )
            }
            Layer::Binary(op) if ctype == "float" => functions::real_binary(op)?.into(),
            Layer::Binary(op) => functions::integer_binary(op)?.into(),
            Layer::Compare(op) => format!("$a {} $b", functions::comparison(op)),
            Layer::Cast(_) if from.dtype.is_float() && to.dtype.is_integer() => {
                format!("isnan($a) ? 0 : convert_{}_sat($a)", stored_type(to.dtype))
            }
            Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_) => "$a".into(),
            _ => return None,
        })
    }

    /// Takes `stored`, an element of `head`, through the layers of `tail` and into the workload's output.
    pub fn store(mut self, stored: &str, head: Operand<'_>, tail: &[Operation<'_>]) -> Result<()> {
        let (mut stored, mut last) = (stored.to_owned(), head);
        for operation in tail {
            stored = self.apply(operation, Some((last.id, &stored)))?;
            last = operation.output();
        }
        self.store_as(&stored, last.info.dtype(), Place::Output { bytes: last.info.byte_len() });
        Ok(())
    }

    pub fn store_as(self, stored: &str, dtype: DataType, place: Place) {
        let Self { kernel, width, result_type, fields, loads, statements, .. } = self;
        kernel.define("WIDTH", width).define("Result", result_type);
        kernel.vector_type("y", dtype, width).writes("y", stored_type(dtype), place);
        kernel.functions += &format!(
            "typedef struct {{ {fields}int unused; }} Operands;
INLINE void fetch(PARAMETERS, uint index, Operands* operands) {{
{loads}}}
INLINE void finish(PARAMETERS, uint index, const Operands* operands, const Result* results) {{
    y_vector finished;
    EACH_LANE {{
        const Result result = results[lane];
{statements}        finished.lanes[lane] = {stored};
    }}
    STORE(y, index, finished);
}}
"
        );
    }
}
