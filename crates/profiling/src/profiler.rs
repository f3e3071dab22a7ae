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

use crate::fields::Fields;
use crate::profile::{Interval, Kernel, Origin, Profile, Run, Workload};

/// Records what engines do. Clones share one recording.
///
/// Install its [`layer`](Self::layer) before an engine's first run, which is when workloads are described.
#[derive(Clone)]
pub struct Profiler(Arc<Shared>);

struct Shared {
    epoch: Instant,
    paused: AtomicBool,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    profile: Profile,
    /// Follows `profile.threads`.
    threads: Vec<Thread>,
}

/// What a thread has done since its last run ended.
struct Thread {
    id: ThreadId,
    cold: bool,
    steps: Vec<Interval>,
    kernels: Vec<Kernel>,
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

    /// Stops or resumes the timing of runs. Start-up and construction records are always kept.
    pub fn set_paused(&self, paused: bool) {
        self.0.paused.store(paused, Ordering::Relaxed);
    }

    /// Hands over the times recorded since the last call. They take about 100 bytes per workload and run, so a
    /// long-lived application should call this now and then, or pause.
    pub fn take(&self) -> Profile {
        let profile = &mut self.recording().profile;
        let (runs, others) = (take(&mut profile.runs), take(&mut profile.others));
        Profile { runs, others, ..profile.clone() }
    }

    fn now(&self) -> u64 {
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
    fn current_thread(&mut self) -> usize {
        let current = thread::current();
        self.threads.iter().position(|known| known.id == current.id()).unwrap_or_else(|| {
            let index = self.threads.len();
            self.profile.threads.push(current.name().map_or_else(|| format!("thread {index}"), Into::into));
            self.threads.push(Thread {
                id: current.id(),
                cold: false,
                steps: Vec::new(),
                kernels: Vec::new(),
            });
            index
        })
    }

    fn add_interval(&mut self, interval: Interval) {
        let interval = Interval { thread: self.current_thread(), ..interval };
        let thread = &mut self.threads[interval.thread];
        match interval.name {
            trace::WORKLOAD | trace::UPLOAD | trace::DOWNLOAD => thread.steps.push(interval),
            trace::RUN => {
                // Earlier steps are of a run that began during a pause.
                let steps = thread.steps.drain(..).filter(|step| step.start >= interval.start).collect();
                let (cold, kernels) = (take(&mut thread.cold), take(&mut thread.kernels));
                self.profile.runs.push(Run { span: interval, cold, steps, kernels });
            }
            name => {
                thread.cold |= name != trace::TASK;
                self.profile.others.push(interval);
            }
        }
    }

    fn add_event(&mut self, name: &str, fields: &Fields) {
        let id = fields.number(field::ID);
        match name {
            trace::CREATED => {
                self.profile.workloads.insert(id, workload(fields));
            }
            trace::ORIGIN => {
                let Some(workload) = self.profile.workloads.get_mut(&id) else { return };
                let (name, op) = (fields.text(field::NAME), fields.text(field::OP));
                if workload.origins.is_empty() {
                    workload.name.clone_from(&name);
                }
                workload.origins.push(Origin { index: fields.number(field::INDEX), name, op });
            }
            trace::KERNEL => {
                let thread = self.current_thread();
                self.threads[thread].kernels.push(kernel(fields));
            }
            _ => {}
        }
    }
}

fn workload(fields: &Fields) -> Workload {
    Workload {
        id: fields.number(field::ID),
        name: fields.text(field::OP),
        op: fields.text(field::OP),
        origins: Vec::new(),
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

fn kernel(fields: &Fields) -> Kernel {
    Kernel {
        workload: fields.number(field::ID),
        backend: fields.text(field::BACKEND),
        name: fields.text(field::NAME),
        queued: fields.number(field::QUEUED_NS),
        start: fields.number(field::START_NS),
        end: fields.number(field::END_NS),
        global_size: fields.text(field::GLOBAL_SIZE),
        local_size: fields.text(field::LOCAL_SIZE),
    }
}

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

/// Keeps the `tracing` traits out of the profiler's public face.
struct Listener(Profiler);

impl<S> Filter<S> for Listener {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        let paused = || self.0.0.paused.load(Ordering::Relaxed);
        metadata.target() == trace::TARGET && !(*metadata.level() == Level::TRACE && paused())
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.target() == trace::TARGET { Interest::sometimes() } else { Interest::never() }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Listener {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut interval = Interval { name: span.name(), workload: 0, bytes: 0, thread: 0, start: 0, end: 0 };
        attributes.record(&mut interval);
        span.extensions_mut().replace(interval);
    }

    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(interval) = span.extensions_mut().get_mut::<Interval>()
        {
            interval.start = self.0.now();
        }
    }

    fn on_exit(&self, id: &span::Id, context: Context<'_, S>) {
        let end = self.0.now();
        if let Some(interval) = context.span(id).and_then(|span| span.extensions().get::<Interval>().copied())
        {
            self.0.recording().add_interval(Interval { end: end.max(interval.start), ..interval });
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        self.0.recording().add_event(event.metadata().name(), &fields);
    }
}
