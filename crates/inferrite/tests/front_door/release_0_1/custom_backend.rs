//! Release 0.1's example of a backend, which reads its buffers as bytes. Keep it as it is.

use std::sync::Arc;

use inferrite::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite::layer::{Softmax, UnaryOp};
use inferrite::{BackendChoice, DataType, Engine, GraphBuilder, Layer, Tensor, core};

pub(crate) struct Pointwise;

/// The one place that decides what is supported, so that the backend's answers cannot disagree.
fn validate(operation: &Operation<'_>) -> Result<UnaryOp, Unsupported> {
    let Layer::Unary(op) = operation.layer else {
        return Err(Unsupported::Operator(operation.layer.name().into()));
    };
    match operation.input(0).info {
        x if x.dtype() == DataType::F32 => Ok(*op),
        x => Err(Unsupported::element("input", x)),
    }
}

impl Backend for Pointwise {
    fn name(&self) -> &str {
        "pointwise"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        validate(operation).map(drop)
    }

    fn claim(&self, chain: &[Operation<'_>], _: &Context<'_>) -> usize {
        chain.len()
    }

    fn create_workload(&self, chain: &[Operation<'_>], _: &Context<'_>) -> core::Result<Prepared> {
        let ops = chain.iter().map(validate).collect::<Result<_, _>>()?;
        Ok(Prepared {
            implementation: Implementation::Host(Box::new(OnePass(ops))),
            reads: vec![chain[0].input(0).id],
            scratch_bytes: 0,
            record: Record {
                algorithm: "one pass".into(),
                instruction_set: "scalar".into(),
                arithmetic: DataType::F64,
            },
        })
    }
}

struct OnePass(Vec<UnaryOp>);

impl Workload for OnePass {
    fn run(&self, Buffers { inputs, outputs, .. }: Buffers<'_, '_>, _: &dyn Executor) -> core::Result<()> {
        let (input, output): (&[f32], &mut [f32]) =
            (bytemuck::cast_slice(inputs[0]), bytemuck::cast_slice_mut(outputs[0]));
        for (y, &x) in output.iter_mut().zip(input) {
            *y = self.0.iter().fold(x.into(), |x, op| op.apply(x)) as f32;
        }
        Ok(())
    }
}

pub(crate) fn main() -> inferrite::Result<()> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [2]);
    let logs = [UnaryOp::Abs, UnaryOp::Log].into_iter().fold(x, |x, op| builder.layer(op, [x]));
    let shares = builder.layer(Softmax::along(0), [logs]);
    builder.output("shares", shares);

    let backends: [BackendChoice; 2] = [Arc::new(Pointwise).into(), "reference".into()];
    let engine = Engine::builder().backends(backends).build(builder.finish()?)?;

    let x = Tensor::from_slice(&[2], &[-1.0f32, 3.0])?;
    for workload in engine.describe(&[x.info().clone()])?.workloads {
        println!("{} runs on {}", workload.op(), workload.backend);
        workload.declined.iter().for_each(|refusal| println!("  {refusal}"));
    }
    let outputs = engine.runner().run([("x", &x)])?;
    assert!((outputs["shares"].values::<f32>()?[1] - 0.75).abs() < 1e-6);
    Ok(())
}
