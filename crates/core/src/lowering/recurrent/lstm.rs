//! The long short-term memory. With `x` for the step's input, `h` for the hidden state and `c` for the cell state:
//!
//! ```text
//! input     = sigmoid(W_i x + R_i h + P_i * c + b_i)       P are the optional peepholes
//! forget    = sigmoid(W_f x + R_f h + P_f * c + b_f)
//! candidate = tanh   (W_c x + R_c h           + b_c)
//! c'        = forget * c + input * candidate
//! output    = sigmoid(W_o x + R_o h + P_o * c' + b_o)
//! h'        = output * tanh(c')                            then the optional projection
//! ```
//!
//! A gate with layer normalisation normalises its sum before the bias is added.

use super::assemble::Assembler;
use super::{Gate, RecurrentInputs, Sequence};
use crate::layer::{Cell, Coupling, Formula, Lowering, Recurrence, RecurrenceOperands, UnaryOp};
use crate::lowering::Inputs;
use crate::{DataType, Layer, Result, StaticGraph, ValueId, ensure, invalid};

/// Long short-term memory: [`RecurrentInputs`] to the hidden state of each step, the last one and the last cell.
///
/// The gates are input, forget, cell and output. If one of the first two is left at its default, it is one
/// minus the other (CIFG). An activation is any elementwise layer with one input.
#[derive(Clone, Debug)]
pub struct Lstm {
    /// How it goes through its input.
    pub sequence: Sequence,
    /// For the input, forget and output gates; the sigmoid by default.
    pub gate_activation: Layer,
    /// For the cell gate; `tanh` by default.
    pub cell_activation: Layer,
    /// For the cell state on its way to the output; `tanh` by default.
    pub output_activation: Layer,
    /// Bounds the magnitude of each gate before its activation.
    pub gate_clip: Option<f32>,
    /// Bounds the magnitude of the cell state.
    pub cell_clip: Option<f32>,
    /// Bounds the magnitude of the projection.
    pub projection_clip: Option<f32>,
    /// Added to the variance in layer normalisation.
    pub norm_epsilon: f32,
}

impl Default for Lstm {
    fn default() -> Self {
        Self {
            sequence: Sequence::default(),
            gate_activation: UnaryOp::Sigmoid.into(),
            cell_activation: UnaryOp::Tanh.into(),
            output_activation: UnaryOp::Tanh.into(),
            gate_clip: None,
            cell_clip: None,
            projection_clip: None,
            norm_epsilon: 1e-8,
        }
    }
}

impl Lowering for Lstm {
    fn name(&self) -> &str {
        "Lstm"
    }

    fn output_count(&self) -> usize {
        3
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let given = RecurrentInputs::parse(inputs, 4)?;
        let assembler = Assembler::new(graph, self.sequence, &given)?;
        let Assembler { units, outputs, .. } = assembler;
        let (coupling, mut gates) = in_layer_order(&given.gates)?;

        // With layer normalisation, the bias is added after that and not by the product.
        let mut normalized = [false; 4];
        let mut norm_biases = vec![None; gates.len()];
        for (index, gate) in gates.iter_mut().enumerate().filter(|(_, gate)| gate.norm_scale.is_some()) {
            normalized[index] = true;
            norm_biases[index] =
                Some(gate.bias.take().map_or_else(|| graph.zeros(DataType::F32, &[units]), Ok)?);
        }
        let norm_scales: Vec<_> = gates.iter().map(|gate| gate.norm_scale).collect();
        let mut peepholes: Vec<_> = gates.iter().map(|gate| gate.peephole).collect();
        ensure!(peepholes.pop() == Some(None), "the cell gate cannot have a peephole");

        let operands = RecurrenceOperands {
            peepholes: assembler.parameter(graph, "peephole", &peepholes, &[units])?,
            norm_scale: assembler.parameter(graph, "norm scale", &norm_scales, &[units])?,
            norm_bias: assembler.parameter(graph, "bias", &norm_biases, &[units])?,
            projection: assembler.parameter(graph, "projection", &[given.projection], &[outputs, units])?,
            projection_bias: assembler.parameter(
                graph,
                "projection bias",
                &[given.projection_bias],
                &[outputs],
            )?,
            ..assembler.operands(graph, &gates)?
        };
        let clip = Formula::clip(self.gate_clip)?;
        let layer = Recurrence {
            cell: Cell::Lstm(coupling),
            direction: self.sequence.direction(),
            gate_activation: clip.clone().then_activation(graph, &self.gate_activation)?,
            candidate_activation: clip.then_activation(graph, &self.cell_activation)?,
            output_activation: Formula::default().then_activation(graph, &self.output_activation)?,
            finish_hidden: Formula::clip(self.projection_clip.filter(|_| given.projection.is_some()))?,
            finish_cell: Formula::clip(self.cell_clip)?,
            normalized,
            norm_epsilon: self.norm_epsilon,
        };
        assembler.finish(graph, layer, operands)
    }
}

/// The gates that are present, in the order that the layer takes them.
fn in_layer_order(gates: &[Gate]) -> Result<(Coupling, Vec<Gate>)> {
    let present: Vec<_> = gates.iter().map(|&gate| (gate != Gate::default()).then_some(gate)).collect();
    Ok(match present[..] {
        [Some(input), Some(forget), Some(cell), Some(output)] => {
            (Coupling::Separate, vec![input, output, forget, cell])
        }
        [Some(input), None, Some(cell), Some(output)] => {
            (Coupling::ForgetFromInput, vec![input, output, cell])
        }
        [None, Some(forget), Some(cell), Some(output)] => {
            (Coupling::InputFromForget, vec![forget, output, cell])
        }
        _ => return Err(invalid!("only one gate may be missing, the input or the forget gate")),
    })
}
