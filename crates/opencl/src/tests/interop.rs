//! Each way in which tensors reach the device, and a caller's own queue and buffers.

#![expect(unsafe_code, reason = "these tests make the raw handles that a caller would")]

use std::num::NonZero;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::ErrorKind;
use inferrite_core::backend::{Domain, Executor, Queue as _, Region, WorkloadId};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::memory::{
    Buffer, CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_WRITE_ONLY, ClMem,
};

use super::{BACKEND, Outcome};
use crate::driver::{OpenDevice, Queue};
use crate::{CacheDir, CompileContext, Error, ExternalQueue, Options};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// The preferred device, made to say that its memory is the host's, or that it is not. Either way works on any.
fn device_with(has_unified_memory: bool) -> Result<Arc<OpenDevice>, Error> {
    let mut device = OpenDevice::open(None)?;
    device.info.has_unified_memory = has_unified_memory;
    Ok(Arc::new(device))
}

fn region_of(device: &OpenDevice, len: usize) -> Result<Region, Error> {
    Ok(Region { buffer: Arc::new(device.allocate(len + 256)?), offset: 256, len })
}

/// Bytes whose period divides no power of two.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

fn read(queue: &mut dyn inferrite_core::backend::Queue, region: &Region) -> Fallible<Vec<u8>> {
    let mut bytes = vec![0; region.len];
    queue.download(region, &mut bytes)?;
    Ok(bytes)
}

/// Runs each task on a thread of its own, and counts them.
struct CountingExecutor {
    threads: usize,
    tasks: AtomicUsize,
}

impl Executor for CountingExecutor {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.tasks.fetch_add(count, Ordering::Relaxed);
        std::thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || task(index, index))));
    }
}

#[test]
fn large_copies_arrive_whole_and_are_staged_only_for_a_discrete_device() -> Outcome {
    // This is more than the staging memory holds.
    let sent = pattern((36 << 20) + 3);
    for is_unified in [true, false] {
        let device = device_with(is_unified)?;
        let (mut queue, region) = (Queue::new(&device, false)?, region_of(&device, sent.len())?);
        queue.upload(&sent[1..100_000], &region)?;
        queue.upload_on(&sent, &region, &CountingExecutor { threads: 3, tasks: 0.into() })?;
        assert!(read(&mut queue, &region)? == sent);
        assert_eq!(queue.staging_capacity(), if is_unified { 0 } else { 32 << 20 });
    }
    Ok(())
}

#[test]
fn an_upload_takes_no_more_threads_than_it_is_given_or_can_use() -> Outcome {
    let sent = pattern(8 << 20);
    for is_unified in [true, false] {
        let device = device_with(is_unified)?;
        let (mut queue, region) = (Queue::new(&device, false)?, region_of(&device, sent.len())?);
        for (len, threads, expected) in [(8 << 20, 1, 1), (8 << 20, 3, 3), (8 << 20, 16, 4), (3 << 20, 16, 1)]
        {
            let executor = CountingExecutor { threads, tasks: 0.into() };
            queue.upload_on(&sent[..len], &region, &executor)?;
            assert_eq!(executor.tasks.into_inner(), expected);
        }
    }
    Ok(())
}

#[test]
fn an_upload_behind_kernels_is_staged_so_as_not_to_wait_for_them() -> Outcome {
    let (device, sent) = (device_with(true)?, pattern(1 << 20));
    let (mut queue, region) = (Queue::new(&device, false)?, region_of(&device, sent.len())?);
    queue.launch(&[], WorkloadId(0))?;
    queue.finish()?;
    queue.upload(&vec![1; sent.len()], &region)?;
    assert_eq!(queue.staging_capacity(), 0);

    queue.launch(&[], WorkloadId(0))?;
    queue.upload(&sent, &region)?;
    assert!(queue.staging_capacity() > 0 && read(&mut queue, &region)? == sent);
    Ok(())
}

#[test]
fn rows_are_copied_to_longer_and_to_shorter_ones() -> Outcome {
    let device = BACKEND.context().driver();
    let mut queue = Queue::new(device, false)?;
    let (first, longer, shorter) = (region_of(device, 15)?, region_of(device, 21)?, region_of(device, 6)?);
    let rows = NonZero::new(3).ok_or("no rows")?;
    queue.upload(&pattern(15), &first)?;
    queue.copy(&first, &longer, rows)?;
    queue.copy(&longer, &shorter, rows)?;
    assert_eq!(read(&mut queue, &longer)?[14..19], [10, 11, 12, 13, 14]);
    assert_eq!(read(&mut queue, &shorter)?, [0, 1, 5, 6, 10, 11]);
    Ok(())
}

/// An application's own context on the preferred device, and a queue in it.
struct Caller {
    context: Context,
    queue: ExternalQueue,
}

impl Caller {
    fn new() -> Fallible<Self> {
        let name = &BACKEND.context().device().name;
        let platforms = opencl3::platform::get_platforms()?;
        let ids = platforms
            .iter()
            .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
        let device =
            ids.map(Device::new).find(|device| device.name().is_ok_and(|found| found.trim() == name));
        let context = Context::from_device(&device.ok_or("the device has gone")?)?;
        let commands = CommandQueue::create_default(&context, 0)?;
        // SAFETY: the queue is alive.
        Ok(Self { queue: unsafe { ExternalQueue::new(commands.get()) }?, context })
    }

    fn options(&self) -> Options {
        Options::default().with_cache(CacheDir::Off).with_queue(self.queue.clone())
    }

    fn buffer(&self, flags: u64, len: usize) -> Fallible<Buffer<u8>> {
        // SAFETY: there is no host pointer.
        Ok(unsafe { Buffer::create(&self.context, flags, len, ptr::null_mut()) }?)
    }

    fn region(&self, buffer: &Buffer<u8>, offset: usize) -> Result<Region, Error> {
        // SAFETY: the buffer is alive, and has no memory of the host's.
        unsafe { self.queue.region(buffer.get(), offset) }
    }
}

#[test]
fn a_callers_buffer_is_copied_from_any_offset_and_nothing_around_it() -> Outcome {
    const SIZE: usize = 3000;

    let caller = Caller::new()?;
    let context = CompileContext::new(&caller.options())?;
    let mut queue = context.queue(false)?;
    // Like imported memory, it cannot be read, written or mapped.
    let buffer = caller.buffer(CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS, SIZE)?;
    let whole = caller.region(&buffer, 0)?;
    for (offset, len) in [(0, SIZE), (16, 2049), (3, 1025), (SIZE - 5, 5), (SIZE, 0)] {
        let part = Region { len, ..caller.region(&buffer, offset)? };
        let [own, back] = [region_of(context.driver(), len)?, region_of(context.driver(), len)?];
        queue.upload(&[255; SIZE], &whole)?;
        queue.upload(&pattern(len), &own)?;
        queue.copy(&own, &part, NonZero::<usize>::MIN)?;
        queue.copy(&part, &back, NonZero::<usize>::MIN)?;
        let mut expected = [255; SIZE];
        expected[offset..][..len].copy_from_slice(&pattern(len));
        assert_eq!(read(&mut *queue, &whole)?, expected);
        assert_eq!(read(&mut *queue, &back)?, pattern(len));
    }
    Ok(())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl Into<inferrite_core::Error>>, kind: ErrorKind, mentions: &str) {
    let error = result.err().expect("it must fail").into();
    assert!(error.kind() == kind && error.to_string().contains(mentions), "{error}");
}

#[test]
fn an_unusable_queue_is_refused() -> Outcome {
    let caller = Caller::new()?;
    // SAFETY: null is allowed.
    assert_refused(unsafe { ExternalQueue::new(ptr::null_mut()) }, ErrorKind::Settings, "null");
    assert_refused(
        CompileContext::new(&caller.options().with_device("0")),
        ErrorKind::Settings,
        "its own device",
    );
    // Not every driver has such queues.
    if let Ok(unordered) =
        CommandQueue::create_default(&caller.context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
    {
        // SAFETY: the queue is alive.
        assert_refused(unsafe { ExternalQueue::new(unordered.get()) }, ErrorKind::Settings, "out of order");
    }
    Ok(())
}

#[test]
fn an_unusable_buffer_is_refused() -> Outcome {
    let (caller, stranger) = (Caller::new()?, Caller::new()?);
    let context = CompileContext::new(&caller.options())?;
    let (for_reading, for_writing) =
        (caller.buffer(CL_MEM_READ_ONLY, 8)?, caller.buffer(CL_MEM_WRITE_ONLY, 8)?);
    // SAFETY: null is allowed.
    assert_refused(unsafe { caller.queue.region(ptr::null_mut(), 0) }, ErrorKind::Input, "null");
    assert_refused(caller.region(&for_reading, 9), ErrorKind::Input, "offset");
    assert_refused(stranger.region(&for_reading, 0), ErrorKind::Input, "another context than the queue");

    let (input, output) = (caller.region(&for_reading, 0)?, caller.region(&for_writing, 0)?);
    context.check_callers_region(&input, false)?;
    context.check_callers_region(&output, true)?;
    assert_refused(context.check_callers_region(&input, true), ErrorKind::Input, "CL_MEM_READ_ONLY");
    assert_refused(context.check_callers_region(&output, false), ErrorKind::Input, "CL_MEM_WRITE_ONLY");
    let elsewhere = BACKEND.context().check_callers_region(&input, false);
    assert_refused(elsewhere, ErrorKind::Input, "another context than the engine");
    assert_refused(
        context.check_callers_region(&Region { len: 9, ..input }, false),
        ErrorKind::Input,
        "its end",
    );
    Ok(())
}
