//! Generates the end of a kernel: the code that takes its results through the fused elementwise layers, and stores
//! them.
//!
//! The [parent module](super) has a worked example. An epilogue is a struct and two functions, which handle
//! `WIDTH` neighbouring elements of the output, the *lanes*, from the flat `index` on:
//!
//! ```c
//! typedef struct { … } Fetched;    // a vector for each operand that is read from memory
//! void epilogue_fetch(PARAMETERS, uint index, Fetched* fetched);
//! void epilogue_finish(PARAMETERS, uint index, const Fetched* fetched, const Result* results);
//! ```
//!
//! The first loads the operands: a bias, a residual, per-channel scales. The second computes each lane from those
//! and from the kernel's `results`, and stores the lanes to `y` in one access. They are separate so that a kernel
//! can have the loads for several outputs in flight before it waits for the first.
//!
//! The flat index serves the whole chain, because every layer in it has as many elements as the head's output.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{DataType, ElementType, Layer, Result, Shape, TensorInfo, ValueId};

use super::formulas::{self, UnaryFormula};
use super::types::{self, QuantExpressions};
use super::{
    AccessPattern, BufferRef, Kernel, KernelArgument, TypedBuffer, computes_in_float, number_type,
    stored_type,
};
use crate::error::broken_contract;

/// An epilogue that is being written.
///
/// Its methods take and give C expressions for one lane, as text: a variable, an argument, or `result`, which is
/// what the kernel computed for the lane. Each is either a stored element or a number, as [`types`] explains.
/// Along the way the methods append to the two functions, and add arguments to the kernel. [`Self::finish_chain`]
/// or [`Self::finish_into`] hands the text to the kernel.
pub struct Epilogue<'a> {
    kernel: &'a mut Kernel,
    /// The number of lanes: the macro `WIDTH`.
    width: usize,
    /// The C type of `result`: the macro `Result`.
    result_type: &'static str,
    /// The members of `Fetched`.
    fields: String,
    /// The body of `epilogue_fetch`.
    loads: String,
    /// The body of the loop over the lanes in `epilogue_finish`.
    statements: String,
    /// How many variables `statements` declares. They are called `v1`, `v2` and so on.
    variable_count: usize,
}

/// The place of a chain's result within the workload's output, of which it is only a part.
pub struct Destination {
    /// Where each element of the result goes.
    pub pattern: AccessPattern,
    /// The size of the whole output.
    pub bytes: usize,
}

/// The output of the layer before, which is in a variable and never reaches memory.
#[derive(Clone, Copy)]
pub struct FusedValue<'a> {
    id: ValueId,
    /// The expression for its stored element.
    stored: &'a str,
}

impl<'a> Epilogue<'a> {
    /// An epilogue for a kernel that gives it `width` results at a time, of the C type `result_type`.
    ///
    /// The kernel must call it only with indices that are multiples of `width`.
    pub fn new(kernel: &'a mut Kernel, width: usize, result_type: &'static str) -> Self {
        Self {
            kernel,
            width,
            result_type,
            fields: String::new(),
            loads: String::new(),
            statements: String::new(),
            variable_count: 0,
        }
    }

    /// An epilogue for `elementwise.cl`, which computes nothing itself. Its `result` is a dummy.
    pub fn without_result(kernel: &'a mut Kernel, width: usize) -> Self {
        Self::new(kernel, width, "int")
    }

    /// Ends the epilogue: takes `stored`, an element of the head's output, through each layer of `tail`, and
    /// stores the last one's in the workload's output, or at a `destination` within that.
    pub fn finish_chain(
        mut self,
        stored: &str,
        head_output: Operand<'_>,
        tail: &[Operation<'_>],
        destination: Option<&Destination>,
    ) -> Result<()> {
        let mut stored = stored.to_owned();
        let mut output = head_output;
        for operation in tail {
            stored = self.apply(operation, Some(FusedValue { id: output.id, stored: &stored }))?;
            output = operation.output();
        }
        let dtype = output.info.dtype();
        let Some(Destination { pattern, bytes }) = destination else {
            self.finish_into(&stored, dtype, BufferRef::Output { bytes: output.info.byte_len() });
            return Ok(());
        };
        self.kernel.define_access("y_at", pattern);
        let store = if pattern.is_vectorised(self.width) {
            "STORE(y, y_at(index), finished)"
        } else {
            "EACH_LANE y[y_at(index + lane)] = finished.lanes[lane]"
        };
        self.finish(&stored, dtype, BufferRef::Output { bytes: *bytes }, store);
        Ok(())
    }

    /// Ends the epilogue by storing `stored` in a buffer, which becomes the kernel's argument `y`.
    pub fn finish_into(self, stored: &str, dtype: DataType, buffer: BufferRef) {
        self.finish(stored, dtype, buffer, "STORE(y, index, finished)");
    }

    /// Writes the two functions. `store` is the statement that takes the lanes from `finished` to `y`.
    fn finish(self, stored: &str, dtype: DataType, buffer: BufferRef, store: &str) {
        let Self { kernel, width, result_type, fields, loads, statements, .. } = self;
        kernel.define("WIDTH", width).define("Result", result_type);
        kernel.define_vector_type("y", dtype, width).pass_output("y", stored_type(dtype), buffer);
        // C has no empty structs, hence `unused`.
        kernel.epilogue = format!(
            "typedef struct {{ {fields}int unused; }} Fetched;
INLINE void epilogue_fetch(PARAMETERS, uint index, Fetched* fetched) {{
{loads}}}
INLINE void epilogue_finish(PARAMETERS, uint index, const Fetched* fetched, const Result* results) {{
    y_vector finished;
    EACH_LANE {{
        const Result result = results[lane];
{statements}        finished.lanes[lane] = {stored};
    }}
    {store};
}}
"
        );
    }

    /// Appends an elementwise layer, and gives the stored element of its output.
    ///
    /// The operand that is `fused` comes from its variable. All others are read from memory.
    pub fn apply(&mut self, operation: &Operation<'_>, fused: Option<FusedValue<'_>>) -> Result<String> {
        let output = operation.output().info;
        let inputs = || operation.inputs.iter().flatten();
        let stored_inputs: Vec<String> = inputs()
            .map(|&input| match fused {
                Some(fused) if fused.id == input.id => fused.stored.to_owned(),
                _ => self.read_broadcast("operand", input, output.shape()),
            })
            .collect();
        if let Some(stored) = self.apply_without_decoding(operation, &stored_inputs) {
            return Ok(stored);
        }

        let Some(mut formula) = self.formula(operation) else {
            return Err(broken_contract(format!("{operation} has no elementwise formula")));
        };
        for ((stored, input), placeholder) in stored_inputs.iter().zip(inputs()).zip(["{a}", "{b}"]) {
            formula = formula.replace(placeholder, &self.decode(stored, input.info));
        }
        Ok(self.encode(&formula, output))
    }

    /// Appends a layer that works on stored elements: `Select`, which copies one, or a unary function from
    /// quantized bytes to quantized bytes, which looks its 256 possible results up. `None` for any other.
    fn apply_without_decoding(
        &mut self,
        operation: &Operation<'_>,
        stored_inputs: &[String],
    ) -> Option<String> {
        let input = operation.input(0).info;
        let output = operation.output().info;
        let output_type = stored_type(output.dtype());
        let expression = match (operation.layer, stored_inputs) {
            (Layer::Select, [condition, if_true, if_false]) => {
                format!("{condition} ? {if_true} : {if_false}")
            }
            (Layer::Unary(op), [x]) if input.dtype().size() == 1 && output.dtype().size() == 1 => {
                let table =
                    unary_table(*op, input.dtype(), &QuantParams::of(input)?, &QuantParams::of(output)?);
                let name = self.kernel.unique_name("table");
                self.kernel.pass_input(&name, output_type, BufferRef::table(&table));
                format!("{name}[(uchar){x}]")
            }
            _ => return None,
        };
        Some(self.assign(output_type, &expression))
    }

    /// A layer's expression from [`formulas`], with its coefficients filled in and its operands still `{a}` and
    /// `{b}`.
    fn formula(&mut self, operation: &Operation<'_>) -> Option<String> {
        let from = operation.input(0).info.element();
        let to = operation.output().info.element();
        Some(match *operation.layer {
            Layer::Unary(op) if computes_in_float(from) => {
                self.fill_in(formulas::float_unary(op), from, |value| KernelArgument::Word(value.to_bits()))
            }
            Layer::Unary(op) => {
                self.fill_in(formulas::integer_unary(op, from.dtype)?, from, KernelArgument::Long)
            }
            Layer::Binary(op) if computes_in_float(from) => formulas::float_binary(op)?.into(),
            Layer::Binary(op) => formulas::integer_binary(op)?.into(),
            Layer::Compare(op) => ["{a}", formulas::comparison_operator(op), "{b}"].join(" "),
            Layer::Cast(_) if from.dtype.is_float() && to.dtype.is_integer() => {
                "isnan({a}) ? 0 : convert_{type}_sat({a})".replace("{type}", stored_type(to.dtype))
            }
            // Decoding the input and encoding the output is all that a conversion does.
            _ if operation.layer.is_conversion() => "{a}".into(),
            _ => return None,
        })
    }

    /// Passes a formula's coefficients as arguments of the operand's number type, and puts their names in it.
    fn fill_in<T>(
        &mut self,
        formula: UnaryFormula<T>,
        operand: &ElementType,
        argument: fn(T) -> KernelArgument,
    ) -> String {
        let mut expression = formula.expression.to_owned();
        for (coefficient, value) in formula.coefficients {
            let name = self.kernel.pass_unique(coefficient, number_type(operand), argument(value));
            expression = expression.replace(&format!("{{{coefficient}}}"), &name);
        }
        expression
    }

    /// Reads a tensor from memory, and gives the stored element that `pattern` maps the lane's index to.
    ///
    /// The tensor becomes an argument, whose name starts with `stem`, and a member of `Fetched`.
    pub fn read(&mut self, stem: &str, tensor: &TypedBuffer, pattern: &AccessPattern) -> String {
        let name = self.kernel.unique_name(stem);
        let lanes_share_an_element = pattern.repeats(self.width);
        self.kernel.pass_vectors(&name, tensor, if lanes_share_an_element { 1 } else { self.width });
        self.kernel.define_access(&format!("{name}_at"), pattern);
        self.fields += &format!("{name}_vector {name}; ");
        self.loads += &if lanes_share_an_element || pattern.is_vectorised(self.width) {
            format!("    fetched->{name}.bits = LOAD({name}, {name}_at(index));\n")
        } else {
            format!("    EACH_LANE fetched->{name}.lanes[lane] = {name}[{name}_at(index + lane)];\n")
        };
        let lane = if lanes_share_an_element { "0" } else { "lane" };
        format!("fetched->{name}.lanes[{lane}]")
    }

    /// Reads the `QuantParams` (see `prelude.cl`) that `pattern` picks from an array of them. It must pick the same
    /// for all lanes.
    pub fn read_quant_params(&mut self, array: &BufferRef, pattern: &AccessPattern) -> QuantExpressions {
        debug_assert!(self.width == 1 || pattern.repeats(self.width));
        let name = self.kernel.unique_name("params");
        self.kernel.pass_input(&name, "QuantParams", array.clone());
        self.kernel.define_access(&format!("{name}_at"), pattern);
        self.fields += &format!("QuantParams {name}; ");
        // Members are copied one by one, because Mesa miscompiles copies of whole structs into arrays.
        let mut fetch = |member: &str| {
            self.loads += &format!("    fetched->{name}.{member} = {name}[{name}_at(index)].{member};\n");
            format!("fetched->{name}.{member}")
        };
        QuantExpressions { scale: fetch("scale"), zero_point: fetch("zero_point") }
    }

    /// [Reads](Self::read) an operand that broadcasts to the output's `shape`, and gives its number.
    pub fn read_number(&mut self, stem: &str, operand: Operand<'_>, shape: &Shape) -> String {
        let stored = self.read_broadcast(stem, operand, shape);
        self.decode(&stored, operand.info)
    }

    fn read_broadcast(&mut self, stem: &str, operand: Operand<'_>, shape: &Shape) -> String {
        self.read(stem, &TypedBuffer::input(operand), &AccessPattern::broadcast(operand.info.shape(), shape))
    }

    /// Passes a `float` to the kernel, and gives the argument's name, which starts with `stem`.
    pub fn pass_float(&mut self, stem: &str, value: f32) -> String {
        self.kernel.pass_unique(stem, "float", KernelArgument::Word(value.to_bits()))
    }

    /// Passes an `int` to the kernel, and gives the argument's name, which starts with `stem`.
    pub fn pass_int(&mut self, stem: &str, value: i32) -> String {
        self.kernel.pass_unique(stem, "int", KernelArgument::Word(value as u32))
    }

    /// Declares a variable that holds an expression, and gives its name.
    pub fn assign(&mut self, c_type: &str, expression: &str) -> String {
        self.variable_count += 1;
        let name = format!("v{}", self.variable_count);
        self.statements += &format!("        const {c_type} {name} = {expression};\n");
        name
    }

    /// The number that a stored element of a tensor stands for.
    fn decode(&mut self, stored: &str, info: &TensorInfo) -> String {
        let number = types::decode(stored, info.dtype(), self.quantization_of(info));
        self.assign(number_type(info.element()), &number)
    }

    /// The stored element of a tensor that is nearest to a number.
    pub fn encode(&mut self, number: &str, info: &TensorInfo) -> String {
        let stored = types::encode(number, info.dtype(), self.quantization_of(info));
        self.assign(stored_type(info.dtype()), &stored)
    }

    /// Like [`Self::encode`], for a quantized type and a number that has been divided by its scale already.
    pub fn round_to_quantized(&mut self, scaled: &str, zero_point: i32, dtype: DataType) -> String {
        let stored = types::round_to_quantized(scaled, &self.pass_int("zero_point", zero_point), dtype);
        self.assign(stored_type(dtype), &stored)
    }

    /// The lane's scale and zero point in a quantized tensor: arguments, or reads from tables if they vary along
    /// an axis.
    fn quantization_of(&mut self, info: &TensorInfo) -> Option<QuantExpressions> {
        let quantization = info.quantization()?;
        let Some(axis) = quantization.axis() else { return self.kernel.pass_quantization(info.element()) };
        let along_axis = AccessPattern::along(axis, info.shape());
        Some(QuantExpressions {
            scale: self.read("scales", &TypedBuffer::table(quantization.scales()), &along_axis),
            zero_point: self.read(
                "zero_points",
                &TypedBuffer::table(quantization.zero_points()),
                &along_axis,
            ),
        })
    }
}
