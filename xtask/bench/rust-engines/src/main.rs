//! Times tract or rten as `inferrite bench --json` does, on the model's inputs in its order.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use npyz::NpyFile;
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::*;

/// Runs a loaded model once.
type Run = Box<dyn FnMut() -> Result<()>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [engine, model, threads, seconds, inputs @ ..] = &arguments[..] else {
        bail!("usage: rust-engines tract|rten MODEL THREADS SECONDS INPUT.npy...");
    };
    let (threads, seconds): (usize, f64) = (threads.parse()?, seconds.parse()?);
    let inputs: Vec<_> = inputs.iter().map(|path| read(path)).collect::<Result<_>>()?;

    let start = Instant::now();
    let mut run = match &**engine {
        "tract" => tract(model, inputs, threads)?,
        "rten" => rten(model, &inputs, threads)?,
        _ => bail!("there is no engine {engine}"),
    };
    run()?;
    let first_ms = start.elapsed().as_secs_f64() * 1e3;

    // Two more runs warm up. Then at least five are timed.
    (0..2).try_for_each(|_| run())?;
    let (mut times, begun) = (Vec::new(), Instant::now());
    while times.len() < 5 || begun.elapsed().as_secs_f64() < seconds {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    println!(r#"{{"median_ms": {}, "first_result_ms": {first_ms}}}"#, times[times.len() / 2]);
    Ok(())
}

/// Reads a `.npy` file.
fn read(path: &str) -> Result<Tensor> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    let file = NpyFile::new(&*bytes)?;
    let shape: Vec<_> = file.shape().iter().map(|&extent| extent as usize).collect();
    match &*file.dtype().descr() {
        "'<f4'" => Tensor::from_shape(&shape, &file.into_vec::<f32>()?),
        "'<i8'" => Tensor::from_shape(&shape, &file.into_vec::<i64>()?),
        "'<i4'" => Tensor::from_shape(&shape, &file.into_vec::<i32>()?),
        "'|i1'" => Tensor::from_shape(&shape, &file.into_vec::<i8>()?),
        "'|u1'" => Tensor::from_shape(&shape, &file.into_vec::<u8>()?),
        other => bail!("{path} has the type {other}"),
    }
}

fn tract(path: &str, inputs: Vec<Tensor>, threads: usize) -> Result<Run> {
    if threads > 1 {
        set_default_executor(Executor::multithread(threads));
    }
    let model = if path.ends_with(".tflite") {
        tract_tflite::tflite().model_for_path(path)?
    } else {
        let mut model = tract_onnx::onnx()
            .with_ignore_output_shapes(true)
            .with_ignore_value_info(true)
            .model_for_path(path)?;
        for (index, input) in inputs.iter().enumerate() {
            model.set_input_fact(index, InferenceFact::dt_shape(input.datum_type(), input.shape()))?;
        }
        model.into_typed()?
    };
    // A quantized input must carry its scale and zero point.
    let typed = |(index, input): (usize, &Tensor)| {
        Ok(input.cast_to_dt(model.input_fact(index)?.datum_type)?.into_owned().into_tvalue())
    };
    let inputs: TVec<_> = inputs.iter().enumerate().map(typed).collect::<Result<_>>()?;
    let mut state = model.into_optimized()?.into_runnable()?.spawn()?;
    Ok(Box::new(move || state.run(inputs.clone()).map(drop)))
}

fn rten(path: &str, inputs: &[Tensor], threads: usize) -> Result<Run> {
    let model = rten::ModelOptions::with_all_ops().prepack_weights(true).load_file(path)?;
    // rten keeps ONNX's 64-bit integers in 32.
    let value = |input: &Tensor| match input.datum_type() {
        DatumType::F32 => {
            rten::Value::from_shape(input.shape(), values::<f32>(input)?).map_err(|e| anyhow!(e))
        }
        _ => rten::Value::from_shape(input.shape(), values::<i32>(input)?).map_err(|e| anyhow!(e)),
    };
    let inputs: Vec<_> = inputs.iter().map(value).collect::<Result<_>>()?;
    let pool = Arc::new(rten::ThreadPool::with_num_threads(threads));
    Ok(Box::new(move || {
        let feeds = model.input_ids().iter().copied().zip(inputs.iter().map(Into::into)).collect();
        let options = rten::RunOptions::default().with_thread_pool(Some(pool.clone()));
        model.run(feeds, model.output_ids(), Some(options))?;
        Ok(())
    }))
}

fn values<T: Datum>(tensor: &Tensor) -> Result<Vec<T>> {
    Ok(tensor.cast_to::<T>()?.to_plain_array_view::<T>()?.iter().cloned().collect())
}
