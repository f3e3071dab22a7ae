//! Weights of a few bits: their values, and the form in which they reach a backend.

use std::sync::{Arc, Mutex};

use inferrite_core::backend::{Backend, Context, Operation, Precision, Prepared, Unsupported};
use inferrite_core::{
    BitPacking, Blocks, ConstantId, DataType, ErrorKind, GraphBuilder, Layer, SharedBytes, Tensor, TensorInfo,
};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Settings};

use super::harness::*;
use crate::{Options, proto};

const UINT4: i32 = 21;
const INT4: i32 = 22;
const INT2: i32 = 26;

/// The form in which a product gets its weights, or a gather its table.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Blocks { id: ConstantId, bits: usize, size: usize, may_round: bool },
    Dense(DataType),
}

/// The reference backend, which also notes those forms.
#[derive(Default)]
struct Observer(Mutex<Vec<Form>>);

impl Backend for Observer {
    fn name(&self) -> &str {
        "observer"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        Reference.is_supported(operation)
    }

    fn create_workload(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> inferrite_core::Result<Prepared> {
        let constant = |index: usize| chain[0].inputs[index].as_ref()?.constant;
        let form = |blocks: Option<&Blocks>, may_round, dtype| match blocks {
            Some(blocks) => {
                Form::Blocks { id: blocks.id(), bits: blocks.bits(), size: blocks.block_size(), may_round }
            }
            None => Form::Dense(dtype),
        };
        self.0.lock().unwrap().extend(match chain[0].layer {
            Layer::MatMul(product) if constant(0).is_none() => constant(1).map(|b| {
                form(
                    product.weight_blocks(b),
                    product.rounded_group(b, Precision::F32).is_some(),
                    b.info().dtype(),
                )
            }),
            Layer::Gather(_) if constant(1).is_none() => {
                constant(0).map(|table| form(table.blocks_along(1), false, table.info().dtype()))
            }
            _ => None,
        });
        Reference.create_workload(chain, context)
    }
}

/// The forms of the weights in a model that takes one input, `x`.
fn forms(model: &proto::Model, x: &Tensor) -> Vec<Form> {
    let observer = Arc::new(Observer::default());
    let settings = Settings::default().with_threads(1);
    let engine = Engine::new(model.parse().unwrap(), vec![observer.clone()], settings).unwrap();
    engine.runner().run([("x", x)]).unwrap();
    observer.0.lock().unwrap().clone()
}

/// The width and the block size of a model's only weights, and whether their input may be rounded.
#[track_caller]
fn blocks(model: &proto::Model, x: &Tensor) -> (usize, usize, bool) {
    match forms(model, x)[..] {
        [Form::Blocks { bits, size, may_round, .. }] => (bits, size, may_round),
        ref forms => panic!("{forms:?} is not one constant in blocks"),
    }
}

/// Bytes without a short period.
fn bytes(dims: &[usize]) -> Tensor {
    Tensor::from_fn(TensorInfo::new(DataType::U8, dims).unwrap(), |index| ((index * 89 + 50) % 251) as f64)
        .unwrap()
}

/// A stored tensor of one of the types that are narrower than a byte.
fn narrow(name: &str, data_type: i32, dims: &[i64], bytes: &[u8]) -> proto::Tensor {
    proto::Tensor { data_type, dims: dims.into(), ..stored(name, &tensor(&[bytes.len()], bytes)) }
}

fn model(nodes: impl Into<Vec<proto::Node>>, initializer: impl Into<Vec<proto::Tensor>>) -> proto::Model {
    proto::Graph { initializer: initializer.into(), ..graph("x", nodes, "y") }.into_model(25)
}

fn product(call: &str, depth: i64, outputs: i64, block_size: i64) -> proto::Node {
    node(&format!("y = com.microsoft.{call}"))
        .with("K", depth)
        .with("N", outputs)
        .with("block_size", block_size)
}

/// The result of a node whose operands are all inputs of the run, and so are expanded by layers.
fn run_without_constants(node: proto::Node, inputs: &[Tensor]) -> Tensor {
    graph(&node.input.join(" "), [node.clone()], "y").into_model(21).run(inputs).swap_remove(0)
}

#[test]
fn n_bit_weights_follow_their_formula_as_constants_and_as_inputs() {
    // Three blocks for each output, of which the last is cut short.
    let (depth, outputs, size, count) = (37, 2, 16, 3);
    for bits in [2, 4, 8] {
        let field = |tensor: &Tensor, place: usize| {
            f32::from((tensor.bytes()[place * bits / 8] >> (place * bits % 8)) & (u8::MAX >> (8 - bits)))
        };
        let (x, scales, bias) = (noise(&[1, depth], 1), noise(&[outputs * count], 2), noise(&[outputs], 3));
        let packed = bytes(&[outputs, count, size * bits / 8]);
        let packed_zeros = bytes(&[outputs, (count * bits).div_ceil(8)]);
        let padded_count = count.next_multiple_of(8 / bits);
        let zero = |index: usize| field(&packed_zeros, index / count * padded_count + index % count);
        let float_zeros = floats(&[outputs, count], &Vec::from_iter((0..outputs * count).map(zero)));

        let at = |tensor: &Tensor, index: usize| tensor.view().to_f64s()[index];
        let expected = (0..outputs).map(|n| {
            let term = |k: usize| {
                let block = n * count + k / size;
                at(&x, k) * f64::from(field(&packed, n * count * size + k) - zero(block)) * at(&scales, block)
            };
            (0..depth).map(term).sum::<f64>() + at(&bias, n)
        });
        for zeros in [&packed_zeros, &float_zeros] {
            let node = product("MatMulNBits x w s z _ b", 37, 2, 16).with("bits", bits as i64);
            let inputs = [&x, &packed, &scales, zeros, &bias].map(Tensor::clone);
            let model = one_node_model(21, node.clone(), inputs[1..].to_vec());
            assert_eq!(blocks(&model, &x), (bits, size, false));
            for y in [model.run(&inputs[..1]).swap_remove(0), run_without_constants(node, &inputs)] {
                for (found, expected) in y.view().to_f64s().into_iter().zip(expected.clone()) {
                    assert!(
                        (found - expected).abs() < 1e-5 * expected.abs().max(1.0),
                        "{found} is not {expected}"
                    );
                }
            }
        }
    }
}

#[test]
fn only_accuracy_level_4_permits_rounding() {
    for dtype in [DataType::F32, DataType::F16, DataType::BF16] {
        let halves =
            |dims: &[usize]| Tensor::from_fn(TensorInfo::new(dtype, dims).unwrap(), |_| 0.5).unwrap();
        for level in 0..=4 {
            let node = product("MatMulNBits x w s", 64, 2, 32).with("accuracy_level", level);
            let model = one_node_model(21, node, [bytes(&[2, 2, 16]), halves(&[2, 2])]);
            assert_eq!(blocks(&model, &halves(&[3, 64])), (4, 32, level == 4), "{dtype}");
        }
    }
}

#[test]
fn group_indices_choose_each_position_s_scale() {
    let x = floats(&[1, 4], &[1.0, 10.0, 100.0, 1000.0]);
    let with_groups = |groups: [i32; 4]| {
        let stored = [tensor(&[1, 2, 1], &[0x99u8; 2]), floats(&[2], &[1.0, 2.0]), tensor(&[4], &groups)];
        one_node_model(21, product("MatMulNBits x w s _ g", 4, 1, 2), stored)
    };
    let x = &[x];
    assert_eq!(with_groups([1, 0, 0, 1]).run(x)[0], floats(&[1, 1], &[2112.0]));
    assert_eq!(blocks(&with_groups([0, 0, 1, 1]), &x[0]), (4, 2, false));
    assert!(with_groups([0, 0, 1, 2]).try_run(x).is_err());
}

#[test]
fn empty_n_bit_weights_leave_the_bias() {
    let inputs = [noise(&[2, 32], 1), bytes(&[0, 1, 16]), floats(&[0], &[]), floats(&[2], &[3.0, 4.0])];
    let y = run_node(21, product("MatMulNBits x w s _ _ b", 32, 2, 32), inputs);
    assert_eq!(y, floats(&[2, 2], &[3.0, 4.0, 3.0, 4.0]));

    let misshapen =
        one_node_model(21, product("MatMulNBits x w s", 32, 2, 32), [bytes(&[0]), floats(&[0], &[])]);
    let x = noise(&[2, 32], 1);
    assert_fails(misshapen.fix_input_like(&x).try_run(&[x]), ErrorKind::Model, "but there are 0");
}

/// No operator of a file gives signed bytes in a run, but an application's own may.
#[test]
fn layers_unpack_signed_integers_as_constants_do() {
    let packing = BitPacking { bits: 2, row_padding: 1, high_first: true };
    let unpack = Layer::lowering("Unpack", 1, move |graph, inputs| {
        let [bytes] = graph.required(inputs)?;
        Ok(vec![graph.unpack_integers(bytes, TensorInfo::new(DataType::I8, &[2, 2])?, packing)?])
    });
    let bytes = tensor(&[2], &[0b0110_0011u8, 0b0001_0101]);
    let mut builder = GraphBuilder::new();
    let sources =
        [("given", builder.input("x", DataType::U8, [2])), ("stored", builder.constant(bytes.clone()))];
    for (name, source) in sources {
        let integers = builder.layer(unpack.clone(), [source]);
        builder.output(name, integers);
    }
    let outputs = execute(builder.finish().unwrap(), &[bytes], Limits::default()).unwrap();
    assert_eq!(outputs, vec![tensor(&[2, 2], &[1i8, -2, -1, 0]); 2]);
}

/// This is the form that onnxruntime-genai writes. Small constants are recognised in another way than large ones.
#[test]
fn tied_embeddings_are_the_same_blocks() {
    for (rows, zeros) in [(2, "_"), (2, "z"), (600, "_"), (600, "z")] {
        let nodes = [
            node("table = Reshape w shape"),
            node(&format!("rows = com.microsoft.GatherBlockQuantized table x s {zeros}"))
                .with("block_size", 32),
            product(&format!("MatMulNBits rows w s {zeros}"), 96, rows as i64, 32),
        ];
        let graph = graph("x", nodes, "y")
            .store("w", bytes(&[rows, 3, 16]))
            .store("shape", ints(&[rows as i64, 48]))
            .store("s", noise(&[rows, 3], 1))
            .store("z", bytes(&[rows, 2]));
        let forms = forms(&graph.into_model(21), &ints(&[1, 0]));
        assert!(
            matches!(forms[..], [table @ Form::Blocks { bits: 4, .. }, weights] if table == weights),
            "{forms:?}"
        );
    }
}

#[test]
fn a_table_s_default_zero_point_depends_on_its_type() {
    let contents = [0x90, 0x1F];
    let cases = [
        (stored("w", &tensor(&[2, 1], &contents)), [7.0, -7.0]),
        (narrow("w", UINT4, &[2, 2], &contents), [15.0, 1.0]),
        (narrow("w", INT4, &[2, 2], &contents), [-1.0, 1.0]),
    ];
    for (table, row) in cases {
        let lookup = node("y = com.microsoft.GatherBlockQuantized w x s").with("block_size", 16);
        let model = model([lookup], [table, stored("s", &floats(&[2, 1], &[3.0, 1.0]))]);
        // The last two indices are out of range.
        let x = ints(&[1, -1, 2, -3]);
        assert_eq!(blocks(&model, &x), (4, 16, false));
        assert_eq!(model.run(&[x])[0], floats(&[4, 2], &[row, row, [0.0; 2], [0.0; 2]].concat()));
    }
}

#[test]
fn a_table_may_be_gathered_and_quantized_along_any_axes() {
    let lookup = node("y = com.microsoft.GatherBlockQuantized w x s z")
        .with("block_size", 2)
        .with("gather_axis", -1)
        .with("quantize_axis", 0);
    let stored = [
        narrow("w", UINT4, &[3, 2], &[0x21, 0x43, 0x65]),
        stored("s", &floats(&[2, 2], &[1.0, 10.0, 100.0, 1000.0])),
        narrow("z", UINT4, &[2, 2], &[0x10, 0x32]),
    ];
    assert_eq!(
        model([lookup], stored).run(&[ints(&[1, 5])])[0],
        floats(&[3, 2], &[10.0, 0.0, 30.0, 0.0, 3000.0, 0.0])
    );
}

#[test]
fn bnb4_starts_at_the_high_end_of_a_byte_and_its_blocks_straddle_rows() {
    let bnb4 = |kind| product("MatMulBnb4 x w s", 2, 3, 4).with("quant_type", kind);
    let (packed, scales) = (tensor(&[3], &[0x35u8, 0xB7, 0x0F]), floats(&[2], &[2.0, 4.0]));
    let inputs = [floats(&[1, 2], &[1.0, 10.0]), packed.clone(), scales.clone()];
    let fp4 = floats(&[1, 3], &[2.0 + 10.0, -2.0 + 5.0, -10.0]);
    assert_eq!(run_node(21, bnb4(0), inputs.clone()), fp4);
    assert_eq!(run_without_constants(bnb4(0), &inputs), fp4);
    let nf4 = floats(&[1, 3], &[-0.789835 - 3.6954686, 0.6758305, -4.0 + 40.0]);
    assert_close(&run_node(21, bnb4(1), inputs.clone()), &nf4);
    assert_eq!(blocks(&one_node_model(21, bnb4(1), inputs[1..].to_vec()), &inputs[0]), (4, 2, false));

    let backwards = [floats(&[1, 3], &[1.0, 10.0, 100.0]), packed, scales];
    assert_eq!(run_node(21, bnb4(0).with("transB", 0), backwards), floats(&[1, 2], &[-18.0, -94.0]));
}

/// `[[1, -1], [2, 3], [-8, 7]]`
fn int4_weights() -> proto::Tensor {
    narrow("w", INT4, &[3, 2], &[0xF1, 0x32, 0x78])
}

#[test]
fn dequantized_narrow_weights_stay_packed_for_a_product_with_floats() {
    let x = [floats(&[1, 3], &[1.0, 10.0, 100.0])];
    let dequantize = || node("real = DequantizeLinear w s z");
    let cases = [
        (dequantize(), floats(&[], &[2.0]), narrow("z", INT4, &[], &[0x01]), 3, [-1780.0, 1236.0]),
        (dequantize(), floats(&[2], &[-2.0, 0.0]), narrow("z", INT4, &[2], &[0x10]), 3, [1558.0, 0.0]),
        (
            dequantize().with("axis", 0).with("block_size", 2),
            floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]),
            narrow("z", INT4, &[2, 2], &[0x00, 0x1F]),
            2,
            [21.0 - 2100.0, 58.0 + 2400.0],
        ),
    ];
    let readers = [
        vec![node("y = MatMul x real")],
        vec![node("turned = Transpose real"), node("y = Gemm x turned").with("transB", 1)],
    ];
    for (dequantize, scales, zeros, size, y) in cases {
        for reader in &readers {
            let nodes = [std::slice::from_ref(&dequantize), reader].concat();
            let model = model(nodes, [int4_weights(), stored("s", &scales), zeros.clone()]);
            assert_eq!(model.run(&x)[0], floats(&[1, 2], &y));
            assert_eq!(blocks(&model, &x[0]), (4, size, false));
        }
    }
}

#[test]
fn bytes_stay_in_blocks_too() {
    let nodes = [
        node("real = DequantizeLinear w s").with("axis", 0).with("block_size", 2),
        node("y = MatMul x real"),
    ];
    let model = model(
        nodes,
        [stored("w", &tensor(&[3, 1], &[100i8, -100, 1])), stored("s", &floats(&[2, 1], &[1.0, 2.0]))],
    );
    let x = floats(&[1, 3], &[1.0, 10.0, 100.0]);
    assert_eq!(blocks(&model, &x), (8, 2, false));
    assert_eq!(model.run(&[x])[0], floats(&[1, 1], &[-700.0]));
}

#[test]
fn narrow_weights_are_integers_for_a_product_with_quantized_activations() {
    let nodes = [
        node("real_x = DequantizeLinear x one"),
        node("real_w = DequantizeLinear w s"),
        node("real_y = MatMul real_x real_w"),
        node("y = QuantizeLinear real_y one").with("output_dtype", 3),
    ];
    let model = model(
        nodes,
        [int4_weights(), stored("s", &floats(&[2], &[1.0, 2.0])), stored("one", &floats(&[], &[1.0]))],
    );
    let x = tensor(&[1, 3], &[1i8, 2, 3]);
    assert_eq!(forms(&model, &x), [Form::Dense(DataType::I8)]);
    assert_eq!(model.run(&[x])[0], tensor(&[1, 2], &[-19i8, 52]));
}

#[test]
fn quantizing_saturates_to_the_narrow_range() {
    let x = [floats(&[4], &[-100.0, -1.0, 1.0, 100.0])];
    for (code, expected) in [(INT4, [-8i32, -1, 1, 7]), (UINT4, [0, 0, 1, 15]), (INT2, [-2, -1, 1, 1])] {
        let by_attribute = node("q = QuantizeLinear x s").with("output_dtype", i64::from(code));
        for quantize in [by_attribute, node("q = QuantizeLinear x s moved")] {
            let nodes =
                [node("moved = Flatten z").with("axis", 0), quantize, node("y = Cast q").with("to", 6)];
            let model = model(nodes, [stored("s", &floats(&[], &[1.0])), narrow("z", code, &[1], &[0])]);
            assert_eq!(model.run(&x)[0], tensor(&[4], &expected));
        }
    }
}

#[test]
fn narrow_tensors_may_be_listed_external_or_in_a_node() {
    let listed = proto::Tensor { raw_data: None, int32_data: vec![0xF1, 0x32, 0x78], ..int4_weights() };
    let external_data = vec![proto::Entry { key: "location".into(), value: "weights".into() }];
    let external = proto::Tensor { raw_data: None, data_location: 1, external_data, ..int4_weights() };
    let value = proto::Attribute { t: Some(int4_weights().into()), ..Default::default() };
    let cast = || node("y = Cast w").with("to", 3);
    let options =
        Options::default().with_external_data(|_| Ok(SharedBytes::new(vec![0xF1u8, 0x32, 0x78, 0xFF])));
    for model in [
        model([cast()], [listed]),
        model([cast()], [external]),
        model([node("w = Constant").with("value", value), cast()], []),
    ] {
        let y = execute(model.parse_with(&options).unwrap(), &[ints(&[0])], Limits::default()).unwrap();
        assert_eq!(y[0], tensor(&[3, 2], &[1i8, -1, 2, 3, -8, 7]));
    }
}

#[test]
fn narrow_integers_are_refused_where_they_would_pass_for_bytes() {
    let cases = [
        (node("y = CastLike x w"), "input 1 cannot be integers of 4 bits"),
        (node("y = Add w w"), "input 0 cannot be integers of 4 bits"),
        (node("y = Transpose w"), "cannot leave a graph"),
        (node("y = Cast x").with("to", i64::from(INT4)), "sub-byte integer"),
    ];
    for (node, reason) in cases {
        assert_fails(model([node], [int4_weights()]).parse(), ErrorKind::Unsupported, reason);
    }
}

#[test]
fn malformed_blocks_are_errors() {
    let huge = i64::from(i32::MAX) - 1;
    let bnb4 = |depth, outputs, size| product("MatMulBnb4 x w s", depth, outputs, size).with("quant_type", 1);
    let lookup = |size| node("y = com.microsoft.GatherBlockQuantized w ids s").with("block_size", size);
    let cases = [
        (product("MatMulNBits x w s", 32, 3, 32), "takes 48 bytes, but there are 32"),
        (product("MatMulNBits x w s", 32, 2, huge), "but there are 32"),
        (product("MatMulNBits x w s", 0, 2, 32), "takes 0 bytes"),
        (product("MatMulNBits x w s", 32, 2, 0), "must not be zero"),
        (product("MatMulNBits x w s", 32, 2, 3), "do not fill whole bytes"),
        (product("MatMulNBits x w s", 32, 2, 16), "expected scales for [2, 2] blocks"),
        (product("MatMulNBits x w s w", 32, 2, 32), "takes 2 bytes, but there are 32"),
        (product("MatMulNBits x w s _ ids", 32, 2, 32), "g_idx has 1 entries"),
        (product("MatMulNBits x s s", 32, 2, 32), "expected packed bytes"),
        (bnb4(32, 3, 32), "takes 48 bytes"),
        (bnb4(32, 2, huge), "expected 1 scales"),
        (bnb4(32, 2, 0), "must not be zero"),
        (lookup(16), "needs scales of shape [2, 2]"),
        (lookup(0), "must not be zero"),
        (lookup(32).with("quantize_axis", 2), "axis 2"),
        (node("y = DequantizeLinear w s").with("block_size", 4), "needs scales of shape [2, 4]"),
    ];
    let x = [noise(&[1, 32], 1)];
    for (node, reason) in cases {
        let stored =
            [stored("w", &bytes(&[2, 16])), stored("s", &noise(&[2, 1], 2)), stored("ids", &ints(&[0]))];
        assert_fails(model([node], stored).fix_input_like(&x[0]).try_run(&x), ErrorKind::Model, reason);
    }
    let short = narrow("w", INT4, &[5], &[0, 0]);
    assert_fails(
        model([node("y = Cast w").with("to", 1)], [short]).parse(),
        ErrorKind::Model,
        "tensor \"w\"",
    );
}
