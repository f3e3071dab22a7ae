//! The form in which weights of a few bits reach a backend. `cases/weights.txt` checks their values.

use std::sync::{Arc, Mutex};

use inferrite_core::backend::{Backend, Context, Operation, Precision, Prepared, Unsupported};
use inferrite_core::{Blocks, ConstantId, DataType, Layer};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};
use inferrite_tflite::Options;

use crate::notation::Case;
use crate::{Result, parse};

/// How a product gets its weights, or a gather its table.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Blocks { id: ConstantId, bits: usize, may_round: bool },
    Dense(DataType),
}

/// The reference backend, which also notes those forms.
#[derive(Default)]
struct Observer(Mutex<Vec<Form>>);

impl Backend for Observer {
    fn name(&self) -> &str {
        "observer"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> std::result::Result<(), Unsupported> {
        Reference.is_supported(operation)
    }

    fn create_workload(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> inferrite_core::Result<Prepared> {
        let constant = |index: usize| chain[0].inputs[index].as_ref()?.constant;
        let form = |blocks: Option<&Blocks>, may_round, dtype| match blocks {
            Some(blocks) => Form::Blocks { id: blocks.id(), bits: blocks.bits(), may_round },
            None => Form::Dense(dtype),
        };
        self.0.lock().unwrap().extend(match chain[0].layer {
            Layer::MatMul(product) => constant(1).map(|b| {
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

/// The forms of the weights in a model of these operators. Tensor 0 is two scales, and buffer 2 has 16 bytes.
fn forms(operators: &str) -> Result<Vec<Form>> {
    let case = Case::new(&format!(
        "DEQUANTIZE const f16 2x1: 1 2 -> f32 2x1\nCAST const u8 16: .. -> f32 16\n{operators}"
    ));
    let observer = Arc::new(Observer::default());
    let graph = parse(case.model().file(), &Options::default())?;
    let engine = Engine::new(graph, vec![observer.clone()], Settings::default().with_threads(1))?;
    engine.runner().run(case.inputs_of_run(0))?;
    Ok(observer.0.lock().unwrap().clone())
}

/// Each has two rows, with its width in bits and its number of columns.
const WEIGHTS: [(&str, usize, usize); 5] = [
    ("i4 2x16 {buffer=2 scales_tensor=0 zero_points_tensor=-1 block_size=16}", 4, 16),
    ("i4(0.5 0) 2x16 {buffer=2}", 4, 16),
    ("i4(0.5/2 0 0) 2x16 {buffer=2}", 4, 16),
    ("i4(0/-2 0 0) 2x16 {buffer=2}", 4, 16),
    ("i2(0.5/2 0 0) 2x32 {buffer=2}", 2, 32),
];

#[test]
fn products_with_floats_get_blocks_and_may_round_unless_the_file_dequantizes() -> Result {
    for (weights, width, depth) in WEIGHTS {
        let x = format!("f32 1x{depth}: ..");
        let products = [
            (format!("FULLY_CONNECTED {x}, {weights}, -"), true),
            (format!("FULLY_CONNECTED {{keep_num_dims=true}} {x}, {weights}, -"), true),
            (format!("BATCH_MATMUL {{adj_y=true}} {x}, {weights}"), true),
            (format!("DEQUANTIZE {weights} -> @w f32 2x{depth}\nFULLY_CONNECTED {x}, @w, -"), false),
        ];
        for (product, is_permitted) in products {
            let forms = forms(&format!("{product} -> f32 1x2: .."))?;
            let [Form::Blocks { bits, may_round, .. }] = forms[..] else { panic!("{product}: {forms:?}") };
            assert_eq!((bits, may_round), (width, is_permitted), "{product}");
        }
    }
    Ok(())
}

#[test]
fn a_table_and_a_product_with_one_buffer_get_the_same_blocks() -> Result {
    for (weights, _, depth) in WEIGHTS {
        for lookup in [format!("EMBEDDING_LOOKUP i32 1: 1, {weights}"), format!("GATHER {weights}, i32 1: 1")]
        {
            let forms = forms(&format!(
                "{lookup} -> @row f32 1x{depth}\nFULLY_CONNECTED @row, {weights}, - -> f32 1x2: .."
            ))?;
            let [Form::Blocks { id: table, .. }, Form::Blocks { id: product, .. }] = forms[..] else {
                panic!("{lookup}: {forms:?}")
            };
            assert_eq!(table, product, "{lookup}");
        }
    }
    Ok(())
}

#[test]
fn a_product_of_integers_gets_bytes() -> Result {
    let product = "FULLY_CONNECTED i8(1 0) 1x16: .., i4(0.5/2 0 0) 2x16 {buffer=2}, - -> i8(1 0) 1x2: ..";
    assert_eq!(forms(product)?, [Form::Dense(DataType::I8)]);
    Ok(())
}
