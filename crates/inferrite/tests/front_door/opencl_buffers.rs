//! Whole runs on an application's own OpenCL queue and buffers.

use std::sync::mpsc;
use std::time::Duration;

use inferrite::layer::{BinaryOp, Gather, UnaryOp};
use inferrite::opencl::ExternalQueue;
use inferrite::{
    DataType, DeviceTensor, Dim, Engine, EngineBuilder, ErrorKind, Graph, GraphBuilder, Input, Layer, Output,
    Tensor,
};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::CL_BLOCKING;

use crate::TestResult;

/// An application's context on the preferred device, and its queue.
struct Application {
    context: Context,
    commands: CommandQueue,
    queue: ExternalQueue,
}

/// A buffer, and what Inferrite knows it as.
struct Shared {
    buffer: Buffer<u8>,
    tensor: DeviceTensor,
}

impl Application {
    fn new() -> TestResult<Self> {
        let name = inferrite::opencl::devices()?.swap_remove(0).name;
        let platforms = opencl3::platform::get_platforms()?;
        let ids = platforms
            .iter()
            .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
        let device =
            ids.map(Device::new).find(|device| device.name().is_ok_and(|found| found.trim() == name));
        let context = Context::from_device(&device.ok_or("the device has gone")?)?;
        let commands = CommandQueue::create_default(&context, 0)?;
        // SAFETY: the queue is alive.
        Ok(Self { queue: unsafe { ExternalQueue::new(commands.get()) }?, context, commands })
    }

    fn builder(&self) -> EngineBuilder {
        Engine::builder().backends(["opencl", "reference"]).disk_cache(false).opencl_queue(self.queue.clone())
    }

    fn share(&self, tensor: &Tensor) -> TestResult<Shared> {
        let (flags, bytes) = (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, tensor.bytes());
        // SAFETY: the driver only reads the bytes, during the call.
        let buffer =
            unsafe { Buffer::create(&self.context, flags, bytes.len(), bytes.as_ptr().cast_mut().cast()) }?;
        // SAFETY: the buffer is alive, and has its own memory.
        let region = unsafe { self.queue.region(buffer.get(), 0) }?;
        Ok(Shared { buffer, tensor: DeviceTensor::new(tensor.info().clone(), region)? })
    }

    /// Reads a buffer by a command of the application's, after those that are queued.
    fn read(&self, shared: &Shared) -> TestResult<Tensor> {
        let mut copy = Tensor::zeros(shared.tensor.info().clone())?;
        // SAFETY: the call blocks.
        unsafe { self.commands.enqueue_read_buffer(&shared.buffer, CL_BLOCKING, 0, copy.bytes_mut(), &[]) }?;
        Ok(copy)
    }

    /// Does something while no later command can run, as when a camera has yet to fill a frame. It is an error if that
    /// waits for the queue.
    fn while_held_up<T: Send>(&self, action: impl FnOnce() -> T + Send) -> TestResult<T> {
        /// Only keeps a failure from hanging the test.
        const PATIENCE: Duration = Duration::from_secs(60);

        let gate = Event::new(create_user_event(self.context.get()).map_err(ClError)?);
        let mut word = self.share(&Tensor::scalar(0u32))?.buffer;
        // SAFETY: the range is the buffer's, and the event is alive.
        unsafe { self.commands.enqueue_fill_buffer(&mut word, &[0], 0, 4, &[gate.get()]) }?;
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| _ = sender.send(action()));
            let outcome = receiver.recv_timeout(PATIENCE);
            set_user_event_status(gate.get(), CL_COMPLETE).map_err(ClError)?;
            Ok(outcome.map_err(|_| "it has waited for the queue")?)
        })
    }
}

fn row(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[1, values.len()], values).unwrap()
}

fn index(value: i64) -> Tensor {
    Tensor::from_slice(&[1], &[value]).unwrap()
}

/// Appends `x` to its `state`, and gives the column `at` of that.
fn log() -> TestResult<Graph> {
    let mut b = GraphBuilder::new();
    let (x, at) = (b.input("x", DataType::F32, [2, 1]), b.input("at", DataType::I64, [1]));
    let state = b.input("state", DataType::F32, [2.into(), Dim::symbol("length")]);
    let next = b.layer(Layer::Concat(1), [state, x]);
    let y = b.layer(Gather::Slices { axis: 1, batch_dims: 0 }, [next, at]);
    b.output("next", next);
    b.output("y", y);
    Ok(b.finish()?)
}

#[test]
fn runs_on_rotating_buffers_are_started_without_waiting() -> TestResult {
    let application = Application::new()?;
    let mut b = GraphBuilder::new();
    let [x, sum] = ["x", "sum"].map(|name| b.input(name, DataType::F32, [1, 3]));
    let next = b.layer(BinaryOp::Add, [sum, x]);
    let y = b.layer(UnaryOp::Neg, [next]);
    b.output("next", next);
    b.output("y", y);
    let mut runner = application.builder().tie("next", "sum").build(b.finish()?)?.runner();
    let share = |value: f32| application.share(&row(&[value, 2.0 * value, 0.5]));
    let frames = [(share(1.0)?, share(0.0)?), (share(10.0)?, share(0.0)?), (share(100.0)?, share(0.0)?)];
    let mut start = |(x, y): &(Shared, Shared)| {
        runner.start(&[Input::Device(&x.tensor)], &mut [Output::Device(&y.tensor)])
    };

    // The first run uploads the state's zeros.
    start(&frames[0])?;
    application.while_held_up(|| frames[1..].iter().try_for_each(start))??;
    assert_eq!(application.read(&frames[0].1)?, row(&[-1.0, -2.0, -0.5]));
    assert_eq!(application.read(&frames[1].1)?, row(&[-11.0, -22.0, -1.0]));
    assert_eq!(application.read(&frames[2].1)?, row(&[-111.0, -222.0, -1.5]));
    runner.wait()?;
    assert_eq!(runner.run([("x", &row(&[1.0; 3]))])?[0], row(&[-112.0, -223.0, -2.5]));
    Ok(())
}

#[test]
fn a_state_grows_on_the_device_and_a_bad_index_shows_in_the_wait() -> TestResult {
    let application = Application::new()?;
    let mut runner = application.builder().tie("next", "state").build(log()?)?.runner();
    let column = |value: f32| Tensor::from_slice(&[2, 1], &[value, -value]);
    let y = application.share(&column(0.0)?)?;
    let mut step = |value: f32, at: i64| -> TestResult {
        let (x, at) = (application.share(&column(value)?)?, index(at));
        Ok(runner
            .start(&[Input::Device(&x.tensor), Input::Host(at.view())], &mut [Output::Device(&y.tensor)])?)
    };
    // That is more than its first room.
    (0..40).try_for_each(|position| step(position as f32, position / 2))?;
    assert_eq!(application.read(&y)?, column(19.0)?);

    step(40.0, 99)?;
    let error = runner.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(
        error.to_string().starts_with("layer \"Gather") && error.to_string().contains("index 99"),
        "{error}"
    );
    Ok(runner.wait()?)
}

#[test]
fn layers_on_the_host_read_and_write_buffers() -> TestResult {
    let application = Application::new()?;
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F64, [2]);
    let y = b.layer(UnaryOp::Neg, [x]);
    b.output("y", y);
    let mut runner = application.builder().build(b.finish()?)?.runner();
    let x = application.share(&Tensor::from_slice(&[2], &[1f64, -2.0])?)?;
    let y = application.share(&Tensor::from_slice(&[2], &[0f64; 2])?)?;
    runner.start(&[Input::Device(&x.tensor)], &mut [Output::Device(&y.tensor)])?;
    assert_eq!(application.read(&y)?.values::<f64>()?, [-1.0, 2.0]);
    Ok(())
}

#[test]
fn a_queue_needs_the_backend() -> TestResult {
    let error = Application::new()?.builder().backends(["reference"]).build(log()?).unwrap_err();
    assert_eq!(error.to_string(), "an OpenCL queue was given, but `opencl` is not among the backends");
    Ok(())
}
