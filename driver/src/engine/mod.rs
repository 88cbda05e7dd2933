//! Runs one [`Machine`]: one mutex around it, one task for its timer, and one task for each of its sockets.
//!
//! No system call and no user code runs under the mutex. What must follow from a change, such as waking a task, is
//! noted in [`Afterwards`] and done once the mutex is free.
//!
//! A panic under the mutex or in one of the tasks stops the engine, because the machine may be half changed.

mod afterwards;
mod establish;
mod linger;
mod listen;
mod options;
mod socket;
mod timer;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};

pub(crate) use afterwards::Afterwards;
use futures_lite::FutureExt;
use ogive_core::remoting::{CloseCause, Closed};
use ogive_core::{Action, ConnectionId, Instant, Machine, Now};
pub use options::SocketOptions;

use crate::Runtime;
use crate::panic::Panic;

/// A machine, together with whatever its handles wait on.
pub(crate) trait Hosted: Send + 'static {
    type Machine: Machine;

    fn machine(&mut self) -> &mut Self::Machine;

    /// Drains the machine's events. It runs under the mutex after every input.
    fn dispatch(&mut self, now: Now, afterwards: &mut Afterwards);

    /// Once this is true, the engine stops.
    fn is_finished(&self) -> bool;

    /// No more input will come, perhaps because the runtime is gone. Whoever still waits must be told.
    fn handle_stopped(&mut self, afterwards: &mut Afterwards);
}

/// A shared, running machine. Dropping every clone does not stop it, since its own tasks hold some.
pub(crate) struct Engine<H>(Arc<Shared<H>>);

struct Shared<H> {
    started: std::time::Instant,
    options: SocketOptions,
    inner: Mutex<Inner<H>>,
}

struct Inner<H> {
    hosted: H,
    /// Threads read the clock before they get the mutex, so their readings can arrive out of order.
    latest: Instant,
    /// How far a test has moved the Unix clock.
    calendar_lead: Duration,
    sockets: BTreeMap<ConnectionId, socket::Orders>,
    timer: timer::Orders,
    stopped: bool,
    /// The first one, which has stopped the engine.
    panic: Option<Panic>,
    /// Whether it stopped because the machine had closed.
    finished: bool,
    task_count: usize,
    /// Woken when the engine stops, and again when its last task has ended.
    stop_watchers: Vec<Waker>,
}

impl<H: Hosted> Engine<H> {
    /// Starts the machine that `build` makes from the time and a random seed.
    pub(crate) fn start<R: Runtime, E>(
        options: SocketOptions,
        build: impl FnOnce(Now, u64) -> Result<H, E>,
    ) -> Result<Self, E> {
        let started = std::time::Instant::now();
        let inner = Inner {
            hosted: build(read_clock(started), random_seed())?,
            latest: Instant::START,
            calendar_lead: Duration::ZERO,
            sockets: BTreeMap::new(),
            timer: timer::Orders::default(),
            stopped: false,
            panic: None,
            finished: false,
            task_count: 0,
            stop_watchers: Vec::new(),
        };
        let engine = Self(Arc::new(Shared { started, options, inner: Mutex::new(inner) }));
        engine.spawn::<R>(timer::run::<R, H>(StopOnDrop(engine.clone())));
        engine.update(|_, _, _| ());
        Ok(engine)
    }

    /// Gives the machine an input, and acts on all that follows from it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut H, Now, &mut Afterwards) -> T) -> T {
        self.update_inner(|inner, now, afterwards| change(&mut inner.hosted, now, afterwards))
    }

    /// Like [`update`](Self::update), for an input that is dropped once the engine has stopped.
    pub(crate) fn input(&self, give: impl FnOnce(&mut H::Machine, Now)) {
        self.update_inner(|inner, now, _| {
            if !inner.stopped {
                give(inner.hosted.machine(), now);
            }
        });
    }

    /// Looks at the state, or leaves a waker in it. This is cheaper than [`update`](Self::update), but must give the
    /// machine no input.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&mut H) -> T) -> T {
        self.under_mutex(|inner, _| look(&mut inner.hosted))
    }

    /// Runs `work` as one of the engine's tasks, which [`stopped`](Self::stopped) waits for.
    pub(crate) fn spawn<R: Runtime>(&self, work: impl Future<Output = ()> + Send + 'static) {
        let task = self.task();
        R::spawn(async move {
            task.engine.supervise_async(work).await;
            drop(task);
        });
    }

    /// Runs `work` on this thread. If it panics, the engine stops and the caller goes on.
    pub(crate) fn supervise(&self, work: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            self.fail(Panic::new(&payload));
        }
    }

    /// Like [`supervise`](Self::supervise), for a future.
    pub(crate) async fn supervise_async(&self, work: impl Future<Output = ()>) {
        if let Err(payload) = AssertUnwindSafe(work).catch_unwind().await {
            self.fail(Panic::new(&payload));
        }
    }

    /// The time on the machine's monotonic clock.
    pub(crate) fn instant(&self) -> Instant {
        Instant::START + self.0.started.elapsed()
    }

    /// Moves the Unix clock that the machine sees, and leaves the monotonic one alone.
    pub(crate) fn advance_calendar(&self, duration: Duration) {
        self.lock().calendar_lead += duration;
        self.input(Machine::handle_timeout);
    }

    pub(crate) fn calendar_lead(&self) -> Duration {
        self.lock().calendar_lead
    }

    /// Ends every task, which closes the sockets without a goodbye.
    pub(crate) fn stop(&self) {
        self.update_inner(|inner, _, afterwards| inner.stop(afterwards));
    }

    /// Waits until the engine has stopped and all of its sockets are closed.
    pub(crate) async fn stopped(&self) {
        self.watch(|inner| inner.stopped && inner.task_count == 0).await;
    }

    /// The panic that has stopped the engine, if one has.
    pub(crate) fn panic(&self) -> Option<Panic> {
        self.lock().panic.clone()
    }

    fn fail(&self, panic: Panic) {
        self.under_mutex(|inner, afterwards| inner.fail(panic, afterwards));
    }

    async fn watch(&self, condition: impl Fn(&Inner<H>) -> bool) {
        poll_fn(|context| {
            let mut inner = self.lock();
            if condition(&inner) {
                return Poll::Ready(());
            }
            if !inner.stop_watchers.iter().any(|waker| waker.will_wake(context.waker())) {
                inner.stop_watchers.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    fn update_inner<T>(&self, change: impl FnOnce(&mut Inner<H>, Now, &mut Afterwards) -> T) -> T {
        let clock = read_clock(self.0.started);
        self.under_mutex(|inner, afterwards| {
            inner.latest = inner.latest.max(clock.monotonic);
            let now = Now { monotonic: inner.latest, ..clock + inner.calendar_lead };
            let result = change(inner, now, afterwards);
            inner.settle(now, afterwards);
            result
        })
    }

    /// If `work` panics, the engine stops before the mutex is free, so that no other task acts on what was left half
    /// done. The panic then goes on to the caller.
    fn under_mutex<T>(&self, work: impl FnOnce(&mut Inner<H>, &mut Afterwards) -> T) -> T {
        let mut afterwards = Afterwards::default();
        let mut inner = self.lock();
        let result = catch_unwind(AssertUnwindSafe(|| work(&mut inner, &mut afterwards)));
        if let Err(payload) = &result {
            inner.fail(Panic::new(payload), &mut afterwards);
        }
        drop(inner);
        afterwards.run();
        result.unwrap_or_else(|payload| resume_unwind(payload))
    }

    /// Poisoning is ignored, since the engine must still be stopped after a panic.
    fn lock(&self) -> MutexGuard<'_, Inner<H>> {
        self.0.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn task(&self) -> Task<H> {
        self.lock().task_count += 1;
        Task { engine: self.clone() }
    }
}

impl<H> Clone for Engine<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Hosted> Inner<H> {
    fn settle(&mut self, now: Now, afterwards: &mut Afterwards) {
        if self.stopped {
            return;
        }
        self.hosted.dispatch(now, afterwards);
        while let Some(action) = self.hosted.machine().poll_action() {
            match action {
                Action::Connect { connection, address } => {
                    self.sockets.insert(connection, socket::Orders::default());
                    self.timer.dial(connection, address, afterwards);
                }
                Action::Transmit(id) => self.order(id, afterwards, |orders| orders.transmit = true),
                Action::PauseReading(id) => self.order(id, afterwards, |orders| orders.paused = true),
                Action::ResumeReading(id) => self.order(id, afterwards, |orders| orders.paused = false),
                Action::Close(id) => afterwards.extend(self.sockets.remove(&id).and_then(|orders| orders.waker)),
            }
        }
        self.timer.wake_by(self.hosted.machine().poll_timeout(), afterwards);
        if self.hosted.is_finished() {
            self.finished = true;
            self.stop(afterwards);
        }
    }

    fn order(&mut self, id: ConnectionId, afterwards: &mut Afterwards, give: impl FnOnce(&mut socket::Orders)) {
        if let Some(orders) = self.sockets.get_mut(&id) {
            give(orders);
            afterwards.extend(orders.waker.take());
        }
    }

    fn fail(&mut self, panic: Panic, afterwards: &mut Afterwards) {
        self.panic.get_or_insert(panic);
        self.stop(afterwards);
    }

    fn stop(&mut self, afterwards: &mut Afterwards) {
        if !std::mem::replace(&mut self.stopped, true) {
            afterwards.extend(std::mem::take(&mut self.sockets).into_values().filter_map(|orders| orders.waker));
            afterwards.extend(self.stop_watchers.drain(..).chain(self.timer.waker.take()));
            self.hosted.handle_stopped(afterwards);
        }
    }
}

/// Counts a task as running until it is dropped, which a runtime may do without having run it.
struct Task<H: Hosted> {
    engine: Engine<H>,
}

impl<H: Hosted> Drop for Task<H> {
    fn drop(&mut self) {
        let mut inner = self.engine.lock();
        inner.task_count -= 1;
        let watchers = if inner.task_count == 0 { std::mem::take(&mut inner.stop_watchers) } else { Vec::new() };
        drop(inner);
        watchers.into_iter().for_each(Waker::wake);
    }
}

/// Stops an engine when its owner goes away.
pub(crate) struct StopOnDrop<H: Hosted>(pub(crate) Engine<H>);

impl<H: Hosted> Drop for StopOnDrop<H> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Connections come and go all the time. Only one that broke a rule or a limit is worth a warning.
pub(crate) fn log_closed(Closed { address, cause, .. }: &Closed) {
    match cause {
        CloseCause::Local | CloseCause::Idle(_) | CloseCause::Lost(_) => {
            tracing::debug!(?address, %cause, "disconnected");
        }
        _ => tracing::warn!(?address, %cause, "disconnected"),
    }
}

/// A seed that differs between calls and between processes.
pub(crate) fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

fn read_clock(started: std::time::Instant) -> Now {
    Now::new(started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO))
}
