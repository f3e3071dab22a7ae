//! Recurrent layers, whose states are variable tensors.
//!
//! All but the [integer LSTM](IntegerLstm) and the [integer SVDF](integer_svdf) compute in floats, and put
//! quantized states back on their grids.

use inferrite_core::layer::{Axes, BinaryOp, MatMul, Reduce, ReduceOp, UnaryOp};
use inferrite_core::lowering::{Gate, Lstm, RecurrentInputs, Rnn, Sequence};
use inferrite_core::{DataType, ElementType, Layer, ValueId, ensure, invalid};

use super::elementwise::real;
use super::integer_lstm::{IntegerLstm, cell_bits};
use super::product::really_signed;
use super::{Entry, count, integer_svdf};
use crate::Result;
use crate::declaration::Declaration;
use crate::op::{Op, Outputs, function, options};
use crate::schema::Activation;

pub const OPERATORS: &[Entry] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", 1..=48, bidirectional_lstm),
    ("BIDIRECTIONAL_SEQUENCE_RNN", 9..=12, bidirectional_rnn),
    ("LSTM", 1..=24, lstm_step),
    ("RNN", 5..=5, |op| one_way_rnn(op, options!(op, Rnn).activation()?, false)),
    ("SVDF", 3..=5, svdf),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 1..=24, sequence_lstm),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", 5..=5, sequence_rnn),
];

/// Where the operands of one direction lie among an operator's inputs.
#[derive(Clone, Copy)]
struct Direction {
    reverse: bool,
    /// The first of its weights.
    weights: usize,
    /// Its hidden state, which an LSTM's cell state follows.
    state: usize,
    /// The auxiliary input, and the first of its weights for that.
    auxiliary: Option<(usize, usize)>,
}

fn lstm_step(op: &mut Op) -> Outputs {
    let o = options!(op, Lstm);
    inferrite_core::ensure_supported!(o.kernel()? == 0, "the basic LSTM kernel is not supported");
    one_way_lstm(op, cell(o.activation()?, o.cell_clip()?, o.projection_clip()?, false)?)
}

fn sequence_lstm(op: &mut Op) -> Outputs {
    let o = options!(op, UnidirectionalSequenceLstm);
    inferrite_core::ensure_supported!(
        !o.diagonal_recurrent_weights()?,
        "diagonal recurrent weights are not supported"
    );
    one_way_lstm(op, cell(o.activation()?, o.cell_clip()?, o.projection_clip()?, o.time_major()?)?)
}

fn one_way_lstm(op: &mut Op, cell: Lstm) -> Outputs {
    let file = op.scope.file;
    let bytes = [op.operand(0)?, op.operand(18)?].iter().all(|tensor| tensor.info.dtype() == DataType::I8);
    let (intermediates, normalized) = (file.list(op.raw.intermediates())?, op.input(21).is_ok());
    // A variant with 8-bit gates has more intermediates.
    let integer = bytes && !normalized && intermediates.len() == 5;
    let Some(cell_bits) = cell_bits(&op.operand(19)?.info).filter(|_| integer) else {
        let y = lstm(op, cell, Direction { reverse: false, weights: 1, state: 18, auxiliary: None })?;
        return Ok(declared(op, vec![y]));
    };
    ensure!(matches!(cell.cell_activation, Layer::Unary(UnaryOp::Tanh)), "an integer LSTM must use TANH");
    let unprojected = Declaration::read(file, op.subgraph, intermediates[4])?;
    let unprojected = ElementType { dtype: DataType::I8, ..unprojected.element() };
    let integer = IntegerLstm { settings: cell, unprojected, cell_bits };
    let outputs = op.lower_all(3, move |graph, inputs| integer.lower(graph, inputs))?;
    write_state(op, 18, outputs[1])?;
    write_state(op, 19, outputs[2])?;
    Ok(vec![outputs[0]])
}

fn bidirectional_lstm(op: &mut Op) -> Outputs {
    let o = options!(op, BidirectionalSequenceLstm);
    let cell = cell(o.activation()?, o.cell_clip()?, o.projection_clip()?, o.time_major()?)?;
    let forward = Direction { reverse: false, weights: 1, state: 35, auxiliary: Some((39, 40)) };
    let backward = Direction { reverse: true, weights: 18, state: 37, auxiliary: Some((39, 44)) };
    let both = [lstm(op, cell.clone(), forward)?, lstm(op, cell, backward)?];
    Ok(merged(op, both, o.merge_outputs()?))
}

fn cell(activation: Activation, cell_clip: f32, projection_clip: f32, time_major: bool) -> Result<Lstm> {
    let [cell_clip, projection_clip] = [cell_clip, projection_clip].map(|clip| (clip > 0.0).then_some(clip));
    Ok(Lstm {
        sequence: Sequence { time_major, reverse: false },
        cell_activation: activation_layer(activation)?,
        output_activation: activation_layer(activation)?,
        cell_clip,
        projection_clip,
        norm_epsilon: 1e-8,
        ..Lstm::default()
    })
}

/// The weights are, for each gate: those for the input, the recurrent ones, the peepholes (which the cell
/// gate lacks) and the biases. Then come the projection and its bias.
fn lstm(op: &mut Op, mut cell: Lstm, direction: Direction) -> Result<ValueId> {
    let Direction { weights: first, state, auxiliary, reverse } = direction;
    cell.sequence.reverse = reverse;
    let gates = [Some(8), Some(9), None, Some(10)].into_iter().enumerate().map(|(gate, peephole)| Gate {
        weights: input_weights(op, direction, gate),
        recurrent_weights: weights(op, first + 4 + gate),
        peephole: peephole.and_then(|offset| weights(op, first + offset)),
        bias: weights(op, first + 11 + gate),
        norm_scale: auxiliary.is_none().then(|| weights(op, 20 + gate)).flatten(),
        ..Gate::default()
    });
    let gates = gates.collect();
    let inputs = RecurrentInputs {
        gates,
        x: Some(sequence(op, direction, 3)?),
        hidden: Some(read_state(op, state, first + 7, 1)?),
        cell: Some(read_state(op, state + 1, first + 7, 0)?),
        projection: weights(op, first + 15),
        projection_bias: weights(op, first + 16),
        ..RecurrentInputs::default()
    };
    let outputs = op.scope.builder.node(cell, inputs);
    write_state(op, state, outputs[1])?;
    write_state(op, state + 1, outputs[2])?;
    Ok(outputs[0])
}

fn sequence_rnn(op: &mut Op) -> Outputs {
    let o = options!(op, SequenceRnn);
    one_way_rnn(op, o.activation()?, o.time_major()?)
}

fn one_way_rnn(op: &mut Op, activation: Activation, time_major: bool) -> Outputs {
    let y =
        rnn(op, activation, time_major, Direction { reverse: false, weights: 1, state: 4, auxiliary: None })?;
    Ok(declared(op, vec![y]))
}

fn bidirectional_rnn(op: &mut Op) -> Outputs {
    let o = options!(op, BidirectionalSequenceRnn);
    let (activation, time_major) = (o.activation()?, o.time_major()?);
    let forward = Direction { reverse: false, weights: 1, state: 4, auxiliary: Some((9, 10)) };
    let backward = Direction { reverse: true, weights: 5, state: 8, auxiliary: Some((9, 11)) };
    let both = [rnn(op, activation, time_major, forward)?, rnn(op, activation, time_major, backward)?];
    Ok(merged(op, both, o.merge_outputs()?))
}

fn rnn(op: &mut Op, activation: Activation, time_major: bool, direction: Direction) -> Result<ValueId> {
    let Direction { weights: first, state, reverse, .. } = direction;
    let gate = Gate {
        weights: input_weights(op, direction, 0),
        recurrent_weights: weights(op, first + 1),
        bias: weights(op, first + 2),
        ..Gate::default()
    };
    let (x, hidden) = (Some(sequence(op, direction, 0)?), Some(read_state(op, state, first + 1, 1)?));
    let inputs = RecurrentInputs { x, hidden, gates: vec![gate], ..RecurrentInputs::default() };
    let (sequence, activation) = (Sequence { time_major, reverse }, activation_layer(activation)?);
    let outputs = op.scope.builder.node(Rnn { sequence, activation, ..Rnn::default() }, inputs);
    write_state(op, state, outputs[1])?;
    Ok(outputs[0])
}

/// Each filter's state holds its latest responses, oldest first. Each output sums `rank` filters over time.
fn svdf(op: &mut Op) -> Outputs {
    let o = options!(op, Svdf);
    let rank = count(o.rank()?, "the rank")?;
    let (is_integer, output) = (integer_svdf::applies(op), op.output_type()?);
    let step = Layer::lowering("SVDF", 2, move |graph, inputs| {
        let [x, features, time, state] = graph.required(inputs)?;
        let (kernel, stored) = (*graph.info(time).shape(), graph.info(state).element().clone());
        let (&[batch, _], &[filters, memory @ (1..)]) = (&**graph.info(x).shape(), &*kernel) else {
            return Err(invalid!("input {} and time weights {kernel} must be matrices", graph.info(x)));
        };
        ensure!(rank > 0 && filters.is_multiple_of(rank), "rank {rank} does not divide {filters} filters");
        let newest = if is_integer {
            integer_svdf::respond(graph, x, features, &stored)?
        } else {
            let factors = [real(graph, x)?, real(graph, features)?];
            graph.layer_as(MatMul::FULLY_CONNECTED, factors, &stored)?
        };
        let newest = graph.reshape(newest, &[batch, filters, 1])?;
        let state = graph.reshape(state, &[batch, filters, memory])?;
        let older = graph.slice(state, 2, 1..memory)?;
        let state = graph.layer(Layer::Concat(2), [older, newest])?;
        let bias = inputs.get(4).copied().flatten();
        if is_integer {
            let responses = graph.reshape(state, &[batch, filters / rank, rank * memory])?;
            let time = graph.reshape(time, &[filters / rank, rank * memory])?;
            return Ok(vec![integer_svdf::sum_over_time(graph, responses, time, bias, &output)?, state]);
        }
        let (responses, time) = (real(graph, state)?, real(graph, time)?);
        let terms = graph.layer(BinaryOp::Mul, [responses, time])?;
        let terms = graph.reshape(terms, &[batch, filters / rank, rank * memory])?;
        let mut y =
            graph.layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([2])?, keep_dims: false }, [terms])?;
        if let Some(bias) = bias {
            let bias = real(graph, bias)?;
            y = graph.layer(BinaryOp::Add, [y, bias])?;
        }
        Ok(vec![y, state])
    });
    let inputs = [op.inputs[0], weights(op, 1), weights(op, 2), Some(op.input(4)?), weights(op, 3)];
    let outputs = op.scope.builder.node(step, inputs);
    write_state(op, 4, outputs[1])?;
    // LiteRT requires the integer form to be marked RELU, and yet applies no activation to it.
    let activation =
        if is_integer && o.activation()? == Activation::Relu { Activation::None } else { o.activation()? };
    let y = op.activate(vec![outputs[0]], activation)?;
    Ok(declared(op, y))
}

fn activation_layer(activation: Activation) -> Result<Layer> {
    Ok(function(activation)?.unwrap_or(UnaryOp::Linear { scale: 1.0, offset: 0.0 }).into())
}

/// An optional input. An empty tensor counts as absent.
fn weights(op: &mut Op, index: usize) -> Option<ValueId> {
    let tensor = op.operand(index).ok().filter(|tensor| tensor.info.elements() > 0)?;
    match really_signed(tensor.info.element()) {
        Some(signed) => Some(op.scope.builder.layer(Layer::Reinterpret(signed), [op.inputs[index]])),
        None => op.inputs[index],
    }
}

/// A gate's weights for the [sequence].
fn input_weights(op: &mut Op, direction: Direction, gate: usize) -> Option<ValueId> {
    let own = weights(op, direction.weights + gate)?;
    let auxiliary = direction.auxiliary.and_then(|(_, first)| weights(op, first + gate));
    Some(auxiliary.map_or(own, |auxiliary| side_by_side(op, [own, auxiliary])))
}

/// What a direction reads. An auxiliary input that has weights extends the input; one that has none is
/// the input of the backward direction. `gate` is one that always has weights.
fn sequence(op: &mut Op, direction: Direction, gate: usize) -> Result<ValueId> {
    let x = op.input(0)?;
    let Some((input, first)) = direction.auxiliary else { return Ok(x) };
    Ok(match (weights(op, input), weights(op, first + gate)) {
        (Some(auxiliary), Some(_)) => side_by_side(op, [x, auxiliary]),
        (Some(auxiliary), None) if direction.reverse => auxiliary,
        _ => x,
    })
}

fn side_by_side(op: &mut Op, parts: [ValueId; 2]) -> ValueId {
    let join = Layer::lowering("Concat", 1, |graph, inputs| {
        let [a, b] = graph.required(inputs)?;
        let parts = [real(graph, a)?, real(graph, b)?];
        Ok(vec![graph.layer(Layer::Concat(graph.info(a).shape().axis(-1)?), parts)?])
    });
    op.scope.builder.layer(join, parts)
}

/// A state, which a file may store flat, as rows that are as long as an axis of some weights.
fn read_state(op: &mut Op, state: usize, weights: usize, axis: usize) -> Result<ValueId> {
    let (state, weights) = (op.input(state)?, &op.operand(weights)?.info);
    ensure!(weights.rank() == 2, "recurrent weights {weights} are not a matrix");
    Ok(op.scope.builder.layer(Layer::Reshape(vec![-1, weights.shape()[axis] as i64]), [state]))
}

fn write_state(op: &mut Op, state: usize, value: ValueId) -> Result<()> {
    let tensor = op.operand(state)?;
    let dims = tensor.info.shape().iter().map(|&dim| dim as i64).collect();
    if tensor.raw.is_variable()? {
        op.updates.push((state, op.scope.builder.layer_as(Layer::Reshape(dims), [value], tensor.element())));
    }
    Ok(())
}

fn merged(op: &mut Op, both: [ValueId; 2], merge: bool) -> Vec<ValueId> {
    let outputs = if merge { vec![side_by_side(op, both)] } else { both.into() };
    declared(op, outputs)
}

fn declared(op: &mut Op, outputs: Vec<ValueId>) -> Vec<ValueId> {
    outputs
        .iter()
        .zip(&op.results)
        .for_each(|(&y, tensor)| op.scope.builder.declare_type(y, tensor.element()));
    outputs
}
