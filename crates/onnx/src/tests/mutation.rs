//! Damaged models give a result or an error, and never a panic.

use inferrite_core::{SharedBytes, Tensor};
use inferrite_runtime::Limits;
use prost::Message;

use super::harness::*;
use super::{control, quantized};
use crate::{Options, proto};

/// Damages models, by the draws of a linear congruential generator with Knuth's constants.
struct Mutator {
    state: u64,
}

impl Mutator {
    fn below(&mut self, bound: usize) -> usize {
        self.state =
            self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a mut [T]) -> Option<&'a mut T> {
        items.get_mut(self.below(items.len().max(1)))
    }

    fn integer(&mut self) -> i64 {
        const EXTREMES: [i64; 6] = [i64::MIN, i64::MAX, i32::MAX as i64, 1 << 20, 1 << 40, -(1 << 40)];

        if self.below(4) == 0 { EXTREMES[self.below(EXTREMES.len())] } else { self.below(9) as i64 - 3 }
    }

    fn float(&mut self) -> f32 {
        [0.0, -1.0, 0.3, 1e-40, 1e30, f32::INFINITY, f32::NAN][self.below(7)]
    }

    /// Changes one part of a graph, and keeps it decodable. `None` if the graph lacks the part that was drawn.
    fn damage(&mut self, graph: &mut proto::Graph) -> Option<()> {
        if self.below(2) == 0 {
            return self.damage_tensor(graph);
        }
        let node = self.pick(&mut graph.node)?;
        match self.below(8) {
            0 => {
                let (domain, op) = crate::operators().nth(self.below(crate::operators().count()))?;
                node.domain = domain.into();
                node.op_type = op.into();
            }
            1 => self.pick(&mut node.input)?.clear(),
            2 => *self.pick(&mut node.input)? = self.pick(&mut node.input)?.clone(),
            3 => drop(node.attribute.pop()),
            _ => {
                let attribute = self.pick(&mut node.attribute)?;
                attribute.i = self.integer();
                attribute.f = self.float();
                match (&mut attribute.g, self.below(4)) {
                    (Some(body), _) => self.damage(body)?,
                    (None, 0) => attribute.ints.resize(self.below(5), 1),
                    (None, _) => *self.pick(&mut attribute.ints)? = self.integer(),
                }
            }
        }
        Some(())
    }

    /// Changes an initializer's shape, type or contents, and gives it as many bytes as it then needs.
    fn damage_tensor(&mut self, graph: &mut proto::Graph) -> Option<()> {
        const INT64: i32 = 7;

        let tensor = self.pick(&mut graph.initializer)?;
        let mut bytes = tensor.raw_data.take()?.to_vec();
        match self.below(8) {
            0 => tensor.dims.insert(0, 1),
            1 => drop(tensor.dims.pop()),
            2 => tensor.data_type = self.below(13) as i32,
            3 | 4 => *self.pick(&mut tensor.dims).unwrap_or(&mut 0) = self.below(4) as i64,
            _ if tensor.data_type == INT64 => {
                *self.pick(bytes.as_chunks_mut().0)? = self.integer().to_le_bytes()
            }
            _ => *self.pick(bytes.as_chunks_mut().0)? = self.float().to_le_bytes(),
        }
        let size = crate::tensor::data_type(tensor.data_type.into()).ok()?.size();
        bytes.resize(tensor.dims.iter().product::<i64>() as usize * size, 0);
        tensor.raw_data = Some(bytes.into());
        Some(())
    }

    /// Loads and runs a damaged copy of a model, and says whether that gave a result.
    fn try_damaged(&mut self, model: &proto::Model, inputs: &[Tensor]) -> bool {
        let mut model = model.clone();
        for _ in 0..=self.below(3) {
            self.damage(model.graph.get_or_insert_default());
        }
        let mut bytes = model.encode_to_vec();
        if self.below(8) == 0 {
            let at = self.below(bytes.len());
            bytes[at] = self.below(256) as u8;
        }
        let limits = Limits {
            memory: 1 << 20,
            folding: 1 << 24,
            nodes: 5000,
            loop_iterations: 50,
            ..Limits::default()
        };
        let graph = crate::parse(SharedBytes::new(bytes), &Options::default());
        graph.is_ok_and(|graph| execute(graph, inputs, limits).is_ok())
    }
}

/// Models of one node that takes a `[1, 2, 4, 4]` image.
fn on_images() -> Vec<proto::Model> {
    let window =
        |text| node(text).with("strides", [2, 1]).with("pads", [1, 0, 0, 1]).with("dilations", [1, 2]);
    let filter = || noise(&[2, 1, 2, 2], 1);
    let cases = [
        (window("y = Conv x w b").with("group", 2), vec![filter(), counting(&[2])]),
        (window("y = ConvTranspose x w").with("output_padding", [1, 0]), vec![filter()]),
        (window("y = DeformConv x w offsets").with("group", 2), vec![filter(), noise(&[1, 8, 2, 3], 2)]),
        (window("y i = MaxPool x").with("kernel_shape", [2, 2]), vec![]),
        (window("y = LpPool x").with("kernel_shape", [2, 2]).with("ceil_mode", 1), vec![]),
        (
            node("y = Resize x _ scales").with("mode", "cubic").with("axes", [2, 3]),
            vec![floats(&[2], &[1.5, 0.5])],
        ),
        (node("y = Slice x starts ends axes steps"), vec![ints(&[-1]), ints(&[0]), ints(&[3]), ints(&[-2])]),
        (node("y = Pad x pads _ axes").with("mode", "reflect"), vec![ints(&[2, -1]), ints(&[2])]),
        (
            node("y = Attention x k v mask").with("is_causal", 1),
            vec![noise(&[1, 1, 3, 4], 1), noise(&[1, 1, 3, 2], 2), counting(&[2])],
        ),
        (
            node("y = GroupNormalization x scale bias").with("num_groups", 2),
            vec![counting(&[2]), counting(&[2])],
        ),
        (node("y a b c = Unique x").with("axis", 2), vec![]),
        (node("y = Tile x repeats"), vec![ints(&[1, 2, 1, 2])]),
    ];
    cases.into_iter().map(|(node, stored)| one_node_model(23, node, stored)).collect()
}

#[test]
fn damaged_models_never_panic() {
    const ROUNDS: usize = 150;

    let mut seeds = vec![
        (control::branches(), vec![boolean(true), counting(&[2])]),
        (control::doubling(), vec![Tensor::scalar(3i64), Tensor::scalar(1f32)]),
        (control::suffix_sums(), vec![counting(&[2, 3])]),
        (control::calls(), vec![counting(&[2])]),
        (control::repeat_interleave(), vec![counting(&[2]), ints(&[1, 2])]),
        (quantized::dynamic_product("y sums").into_model(13), vec![noise(&[2, 3], 1)]),
    ];
    seeds.extend(on_images().into_iter().map(|model| (model, vec![noise(&[1, 2, 4, 4], 0)])));
    let mut mutator = Mutator { state: 1 };
    for (index, (model, inputs)) in seeds.iter().enumerate() {
        model.run(inputs);
        let results = (0..ROUNDS).filter(|_| mutator.try_damaged(model, inputs)).count();
        assert!(0 < results && results < ROUNDS, "{results} damaged copies of model {index} gave results");
    }
}
