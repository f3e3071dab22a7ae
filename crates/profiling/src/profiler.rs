//! The `tracing` layer that fills a [`Profile`].
//!
//! Spans give times. Each carries an [`Interval`], which is recorded when the span is left. A run's span is left
//! after those inside it, so each thread collects its workloads and kernels until then.
//!
//! Events describe things. A workload's arrive once, when it is made, and are joined by its id:
//!
//! ```text
//! created                   the workload
//!   layer                   for each layer that it runs
//!     parameter             for each of that layer's settings
//!   origin                  for each layer of the model's file that it computes
//! ```

use std::fmt;
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use inferrite_core::backend::trace::{self, field};
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::layer::{Context, Filter, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::fields::EventFields;
use crate::profile::{FusedLayer, Interval, KernelLaunch, Origin, Parameter, Profile, RecordedRun, Workload};

/// Records what engines do. Clones share one recording.
///
/// Install its [`layer`](Self::layer) before building an engine. Workloads are described once, when their plan is
/// made, and for a model with fixed input shapes that happens as the engine is built.
#[derive(Clone)]
pub struct Profiler(Arc<Shared>);

struct Shared {
    /// What the host's times count from.
    epoch: Instant,
    paused: AtomicBool,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    profile: Profile,
    /// In the order of `profile.thread_names`.
    threads: Vec<ThreadLog>,
}

/// What a thread has done since its last run ended.
struct ThreadLog {
    id: ThreadId,
    /// Whether it has loaded, planned or bound anything, which makes its next run a cold one.
    did_start_up: bool,
    workloads_and_copies: Vec<Interval>,
    kernels: Vec<KernelLaunch>,
}

impl Profiler {
    /// A profiler that is recording.
    pub fn new() -> Self {
        Self(Arc::new(Shared { epoch: Instant::now(), paused: false.into(), recording: Mutex::default() }))
    }

    /// The part that goes into a subscriber. It has its own filter, and so hides nothing from other layers.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        Listener(self.clone()).with_filter(Listener(self.clone()))
    }

    /// Stops or resumes the timing of runs. Start-up and the descriptions of workloads are always recorded.
    pub fn set_paused(&self, paused: bool) {
        self.0.paused.store(paused, Ordering::Relaxed);
    }

    /// Hands over the times recorded since the last call. They take about 100 bytes per workload and run, so a
    /// long-lived application should call this now and then, or pause.
    pub fn take(&self) -> Profile {
        let profile = &mut self.recording().profile;
        Profile {
            runs: take(&mut profile.runs),
            phases_and_tasks: take(&mut profile.phases_and_tasks),
            // Later runs use the same workloads and threads, which are described only once.
            workloads: profile.workloads.clone(),
            thread_names: profile.thread_names.clone(),
        }
    }

    fn is_paused(&self) -> bool {
        self.0.paused.load(Ordering::Relaxed)
    }

    fn now_ns(&self) -> u64 {
        self.0.epoch.elapsed().as_nanos() as u64
    }

    fn recording(&self) -> MutexGuard<'_, Recording> {
        self.0.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Recording {
    /// The calling thread's position in `threads`, to which it is added if it is new.
    fn current_thread(&mut self) -> usize {
        let current = thread::current();
        if let Some(index) = self.threads.iter().position(|known| known.id == current.id()) {
            return index;
        }
        let index = self.threads.len();
        self.profile.thread_names.push(current.name().map_or_else(|| format!("thread {index}"), Into::into));
        self.threads.push(ThreadLog {
            id: current.id(),
            did_start_up: false,
            workloads_and_copies: Vec::new(),
            kernels: Vec::new(),
        });
        index
    }

    /// Records a span that the calling thread has just left.
    fn add_interval(&mut self, interval: Interval) {
        let interval = Interval { thread: self.current_thread(), ..interval };
        let thread = &mut self.threads[interval.thread];
        match interval.name {
            trace::WORKLOAD | trace::UPLOAD | trace::DOWNLOAD => thread.workloads_and_copies.push(interval),
            trace::RUN => self.profile.runs.push(thread.end_run(interval)),
            trace::TASK => self.profile.phases_and_tasks.push(interval),
            _phase_of_start_up => {
                thread.did_start_up = true;
                self.profile.phases_and_tasks.push(interval);
            }
        }
    }

    fn add_event(&mut self, name: &str, fields: &EventFields) {
        let id = fields.number(field::ID);
        match name {
            trace::CREATED => {
                self.profile.workloads.insert(id, workload(fields));
            }
            trace::KERNEL => {
                let thread = self.current_thread();
                self.threads[thread].kernels.push(kernel_launch(fields));
            }
            _ => {
                if let Some(workload) = self.profile.workloads.get_mut(&id) {
                    add_detail(workload, name, fields);
                }
            }
        }
    }
}

impl ThreadLog {
    /// Moves what the thread has collected into the run with this span.
    fn end_run(&mut self, span: Interval) -> RecordedRun {
        // Anything earlier is left over from a run that began during a pause, and so has no span of its own.
        let children =
            self.workloads_and_copies.drain(..).filter(|child| child.start_ns >= span.start_ns).collect();
        RecordedRun {
            span,
            is_cold: take(&mut self.did_start_up),
            children,
            kernels: take(&mut self.kernels),
        }
    }
}

/// Adds one of the events that follow a workload's `created` to its record.
fn add_detail(workload: &mut Workload, event: &str, fields: &EventFields) {
    match event {
        trace::LAYER => {
            workload.fused_layers.push(FusedLayer { op: fields.text(field::OP), parameters: Vec::new() })
        }
        trace::PARAMETER => {
            if let Some(layer) = workload.fused_layers.last_mut() {
                layer
                    .parameters
                    .push(Parameter { name: fields.text(field::NAME), value: fields.text(field::VALUE) });
            }
        }
        trace::ORIGIN => {
            let name = fields.text(field::NAME);
            if workload.origins.is_empty() {
                workload.name.clone_from(&name);
            }
            workload.origins.push(Origin {
                index: fields.number(field::INDEX),
                name,
                op: fields.text(field::OP),
            });
        }
        _ => {}
    }
}

/// A workload as its `created` event describes it. Its first origin will give it a better name.
fn workload(fields: &EventFields) -> Workload {
    Workload {
        id: fields.number(field::ID),
        name: fields.text(field::OP),
        op: fields.text(field::OP),
        origins: Vec::new(),
        fused_layers: Vec::new(),
        descriptors: fields.list(field::DESCRIPTOR),
        inputs: fields.list(field::INPUTS),
        outputs: fields.list(field::OUTPUTS),
        backend: fields.text(field::BACKEND),
        algorithm: fields.text(field::ALGORITHM),
        instruction_set: fields.text(field::INSTRUCTION_SET),
        arithmetic: fields.text(field::ARITHMETIC),
        flops: fields.number(field::FLOPS),
        bytes: fields.number(field::BYTES),
    }
}

fn kernel_launch(fields: &EventFields) -> KernelLaunch {
    KernelLaunch {
        workload: fields.number(field::ID),
        backend: fields.text(field::BACKEND),
        name: fields.text(field::NAME),
        queued_ns: fields.number(field::QUEUED_NS),
        start_ns: fields.number(field::START_NS),
        end_ns: fields.number(field::END_NS),
        global_size: fields.text(field::GLOBAL_SIZE),
        local_size: fields.text(field::LOCAL_SIZE),
    }
}

/// Takes a span's fields without allocating, since every workload of every run has one.
impl Visit for Interval {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            field::ID => self.workload = value,
            field::BYTES => self.bytes = value,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

/// The profiler as a layer and as that layer's filter. A type of its own keeps those traits out of the public API.
struct Listener(Profiler);

impl<S> Filter<S> for Listener {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        // A run's spans and events are at this level, and those of start-up at `DEBUG`.
        let belongs_to_a_run = *metadata.level() == Level::TRACE;
        metadata.target() == trace::TARGET && !(belongs_to_a_run && self.0.is_paused())
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        // `sometimes` makes `tracing` ask `enabled` each time, which pausing needs.
        if metadata.target() == trace::TARGET { Interest::sometimes() } else { Interest::never() }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Listener {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut interval = Interval { name: span.name(), ..Interval::default() };
        attributes.record(&mut interval);
        span.extensions_mut().replace(interval);
    }

    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(interval) = span.extensions_mut().get_mut::<Interval>()
        {
            interval.start_ns = self.0.now_ns();
        }
    }

    fn on_exit(&self, id: &span::Id, context: Context<'_, S>) {
        let end_ns = self.0.now_ns();
        if let Some(interval) = context.span(id).and_then(|span| span.extensions().get::<Interval>().copied())
        {
            self.0.recording().add_interval(Interval { end_ns: end_ns.max(interval.start_ns), ..interval });
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = EventFields::default();
        event.record(&mut fields);
        self.0.recording().add_event(event.metadata().name(), &fields);
    }
}
