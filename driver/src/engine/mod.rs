//! Runs one [`Machine`]: one mutex around it, one task for its timer, and one task for each of its sockets.
//!
//! Handles and tasks give the machine an input under the mutex. Before the mutex is released, the machine's outputs are
//! passed on: its events to the [`Hosted`] value around it, and its actions to the tasks.
//!
//! No system call and no user code runs under the mutex. Such work, which includes waking a task, is collected in
//! [`Deferred`] and done after the mutex is released.
//!
//! A task waits for the result of an operation with a [`Completion`], and for a change of state with a [`Signal`].
//!
//! A panic under the mutex or in one of the tasks stops the engine, because the machine may be half changed.

mod clock;
mod completion;
mod deferred;
mod establish;
mod linger;
mod listen;
mod options;
mod signal;
mod socket;
mod timer;
mod transport;

use std::collections::BTreeMap;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;

pub(crate) use clock::ClockHold;
use clock::MachineClock;
pub(crate) use completion::{Completion, SlotId, SlotOwner, Slots};
pub(crate) use deferred::Deferred;
use futures_lite::FutureExt;
use ogive_core::remoting::{CloseCause, Closed, FrameReader};
use ogive_core::{Action, ConnectionId, Instant, Machine, Now};
pub use options::SocketOptions;
pub(crate) use signal::Signal;

use crate::Runtime;
use crate::panic::Panic;

/// A machine, together with the state that its handles share, such as the results that they wait for.
pub(crate) trait Hosted: Send + 'static {
    type Machine: Machine;

    fn machine(&mut self) -> &mut Self::Machine;

    /// A reader with which a socket's task decodes outside the mutex, for a machine that serves many connections.
    fn frame_reader(&self, _: ConnectionId) -> Option<FrameReader> {
        None
    }

    /// Gives the machine what a [`frame_reader`](Self::frame_reader) has decoded.
    fn handle_frames(&mut self, _: Now, _: ConnectionId, _: &mut FrameReader) {
        unreachable!("this machine gives out no reader");
    }

    /// Takes and acts on all of the machine's events. It runs under the mutex after every input.
    fn handle_events(&mut self, now: Now, deferred: &mut Deferred);

    /// Whether the machine has closed. The engine then stops.
    fn is_finished(&self) -> bool;

    /// Runs once, when the engine stops for any reason. It must fill every open slot and notify every signal, because
    /// no later event will.
    fn handle_stopped(&mut self, deferred: &mut Deferred);
}

/// A shared, running machine. Dropping every clone does not stop it, since its own tasks hold some.
pub(crate) struct Engine<H>(Arc<Shared<H>>);

struct Shared<H> {
    clock: MachineClock,
    options: SocketOptions,
    inner: Mutex<Inner<H>>,
}

struct Inner<H> {
    hosted: H,
    /// The latest time that the machine was given. Threads read the clock before they get the mutex, so their readings
    /// can arrive out of order, and the machine's time must not go back.
    latest: Instant,
    /// How far a test has moved the Unix clock forward.
    unix_clock_offset: Duration,
    /// An entry for each open connection. Removing one makes its task close the socket.
    sockets: BTreeMap<ConnectionId, socket::Control>,
    timer: timer::Control,
    stopped: bool,
    /// Whether it stopped because the machine had closed, and not by a panic or a call of [`Engine::stop`].
    finished: bool,
    /// Whether its connections are to close without lingering.
    skip_linger: bool,
    /// The panic that stopped the engine. Later ones are not kept.
    panic: Option<Panic>,
    task_count: usize,
    /// Notified when the engine stops, when `skip_linger` is set, and when its last task has ended.
    stopping: Signal,
}

impl<H: Hosted> Engine<H> {
    /// Starts the machine that `build` makes from the time and a random seed.
    pub(crate) fn start<R: Runtime, E>(
        options: SocketOptions,
        build: impl FnOnce(Now, u64) -> Result<H, E>,
    ) -> Result<Self, E> {
        let clock = MachineClock::start(R::clock());
        let inner = Inner {
            hosted: build(clock.now(), random_seed())?,
            latest: Instant::START,
            unix_clock_offset: Duration::ZERO,
            sockets: BTreeMap::new(),
            timer: timer::Control::default(),
            stopped: false,
            panic: None,
            finished: false,
            skip_linger: false,
            task_count: 0,
            stopping: Signal::default(),
        };
        let engine = Self(Arc::new(Shared { clock, options, inner: Mutex::new(inner) }));
        engine.spawn::<R>(timer::run::<R, H>(StopOnDrop(engine.clone())));
        // A new machine may already have outputs, such as a first connection to open.
        engine.update(|_, _, _| ());
        Ok(engine)
    }

    /// Runs `change`, which may give the machine inputs, and then passes on the machine's outputs.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut H, Now, &mut Deferred) -> T) -> T {
        self.update_inner(|inner, now, deferred| change(&mut inner.hosted, now, deferred))
    }

    /// Like [`update`](Self::update), but does nothing and returns `None` once the engine has stopped.
    pub(crate) fn update_if_running<T>(&self, change: impl FnOnce(&mut H, Now) -> T) -> Option<T> {
        self.update_inner(|inner, now, _| (!inner.stopped).then(|| change(&mut inner.hosted, now)))
    }

    /// Gives the machine an input, unless the engine has stopped.
    pub(crate) fn input(&self, give: impl FnOnce(&mut H::Machine, Now)) {
        self.update_if_running(|hosted, now| give(hosted.machine(), now));
    }

    /// Runs `look` under the mutex. This is cheaper than [`update`](Self::update), because it reads no clock and passes
    /// on no outputs. So `look` must do nothing that gives the machine an output.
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

    /// Like [`spawn`](Self::spawn), for work that has no end of its own. It is dropped when the engine stops.
    pub(crate) fn spawn_until_stopped<R: Runtime>(&self, work: impl Future<Output = ()> + Send + 'static) {
        let engine = self.clone();
        self.spawn::<R>(async move { engine.stopping().or(work).await });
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
        self.0.clock.instant()
    }

    /// Keeps a paused clock from jumping while another thread works for the machine.
    pub(crate) fn hold_clock(&self) -> Option<ClockHold> {
        self.0.clock.hold()
    }

    /// Moves the Unix clock that the machine sees, and leaves the monotonic one alone.
    pub(crate) fn advance_unix_clock(&self, duration: Duration) {
        self.lock().unix_clock_offset += duration;
        self.input(Machine::handle_timeout);
    }

    /// Gives the machine an input with the Unix clock moved back to an earlier offset, and then moves it forward again.
    pub(crate) fn input_at_unix_clock_offset(&self, offset: Duration, give: impl FnOnce(&mut H::Machine, Now)) {
        let reading = self.0.clock.now();
        self.under_mutex(|inner, deferred| {
            if !inner.stopped {
                let earlier = inner.machine_time(reading, offset);
                give(inner.hosted.machine(), earlier);
                inner.process_outputs(earlier, deferred);
            }
        });
        self.input(Machine::handle_timeout);
    }

    pub(crate) fn unix_clock_offset(&self) -> Duration {
        self.lock().unix_clock_offset
    }

    /// Ends every task and closes the sockets, without letting the machine finish its work.
    pub(crate) fn stop(&self) {
        self.update_inner(|inner, _, deferred| inner.stop(deferred));
    }

    /// From now on, closes connections without waiting for their clients. See [`linger`].
    pub(crate) fn stop_lingering(&self) {
        self.under_mutex(|inner, deferred| {
            inner.skip_linger = true;
            inner.stopping.notify(deferred);
        });
    }

    /// Whether the machine has closed as a whole, and its last answers are still to reach its clients.
    #[cfg(feature = "grpc")]
    pub(crate) fn lingers(&self) -> bool {
        let inner = self.lock();
        inner.finished && !inner.skip_linger
    }

    /// Waits until the engine takes no more input. Its tasks may still be running.
    pub(crate) async fn stopping(&self) {
        self.wait_until(|inner| inner.stopped).await;
    }

    /// Waits until the engine has stopped and all of its tasks have ended, so that its sockets are closed.
    pub(crate) async fn stopped(&self) {
        self.wait_until(|inner| inner.stopped && inner.task_count == 0).await;
    }

    /// The panic that has stopped the engine, if one has.
    pub(crate) fn panic(&self) -> Option<Panic> {
        self.lock().panic.clone()
    }

    fn fail(&self, panic: Panic) {
        self.under_mutex(|inner, deferred| inner.fail(panic, deferred));
    }

    async fn wait_until(&self, condition: impl Fn(&Inner<H>) -> bool) {
        while let Some(listener) = self.under_mutex(|inner, _| (!condition(inner)).then(|| inner.stopping.listen())) {
            listener.await;
        }
    }

    fn update_inner<T>(&self, change: impl FnOnce(&mut Inner<H>, Now, &mut Deferred) -> T) -> T {
        let reading = self.0.clock.now();
        self.under_mutex(|inner, deferred| {
            let now = inner.machine_time(reading, inner.unix_clock_offset);
            let result = change(inner, now, deferred);
            inner.process_outputs(now, deferred);
            result
        })
    }

    /// If `work` panics, the engine stops before the mutex is released, so that no other task acts on what was left
    /// half done. The panic then goes on to the caller.
    fn under_mutex<T>(&self, work: impl FnOnce(&mut Inner<H>, &mut Deferred) -> T) -> T {
        let mut deferred = Deferred::default();
        let mut inner = self.lock();
        let result = catch_unwind(AssertUnwindSafe(|| work(&mut inner, &mut deferred)));
        if let Err(payload) = &result {
            inner.fail(Panic::new(payload), &mut deferred);
        }
        drop(inner);
        deferred.run();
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
    /// The time to give the machine for a `reading` of the clock.
    fn machine_time(&mut self, reading: Now, unix_clock_offset: Duration) -> Now {
        let now = clock::no_earlier_than(self.latest, reading);
        self.latest = now.monotonic;
        Now { monotonic: self.latest, ..now + unix_clock_offset }
    }

    /// Passes the machine's events to the hosted state, and its actions and its next deadline to the tasks.
    fn process_outputs(&mut self, now: Now, deferred: &mut Deferred) {
        if self.stopped {
            return;
        }
        self.hosted.handle_events(now, deferred);
        while let Some(action) = self.hosted.machine().poll_action() {
            match action {
                Action::Connect { connection, address } => {
                    self.sockets.insert(connection, socket::Control::default());
                    self.timer.request_connect(connection, address, deferred);
                }
                Action::Transmit(id) => self.tell_socket(id, deferred, |socket| socket.transmit = true),
                Action::PauseReading(id) => self.tell_socket(id, deferred, |socket| socket.paused = true),
                Action::ResumeReading(id) => self.tell_socket(id, deferred, |socket| socket.paused = false),
                Action::Close(id) => deferred.wake(self.sockets.remove(&id).and_then(|socket| socket.waker)),
            }
        }
        self.timer.wake_by(self.hosted.machine().poll_timeout(), deferred);
        if self.hosted.is_finished() {
            self.finished = true;
            self.stop(deferred);
        }
    }

    fn tell_socket(&mut self, id: ConnectionId, deferred: &mut Deferred, change: impl FnOnce(&mut socket::Control)) {
        if let Some(socket) = self.sockets.get_mut(&id) {
            change(socket);
            deferred.wake(socket.waker.take());
        }
    }

    fn fail(&mut self, panic: Panic, deferred: &mut Deferred) {
        self.panic.get_or_insert(panic);
        self.stop(deferred);
    }

    fn stop(&mut self, deferred: &mut Deferred) {
        if self.stopped {
            return;
        }
        self.stopped = true;
        for socket in mem::take(&mut self.sockets).into_values() {
            deferred.wake(socket.waker);
        }
        deferred.wake(self.timer.waker.take());
        self.stopping.notify(deferred);
        self.hosted.handle_stopped(deferred);
    }
}

/// Counts a task as running until it is dropped, which a runtime may do without having run it.
struct Task<H: Hosted> {
    engine: Engine<H>,
}

impl<H: Hosted> Drop for Task<H> {
    fn drop(&mut self) {
        self.engine.under_mutex(|inner, deferred| {
            inner.task_count -= 1;
            if inner.task_count == 0 {
                inner.stopping.notify(deferred);
            }
        });
    }
}

/// Stops an engine when its owner goes away.
pub(crate) struct StopOnDrop<H: Hosted>(pub(crate) Engine<H>);

impl<H: Hosted> Drop for StopOnDrop<H> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Stores the waker of the task that is polling. It is cloned only if another task's is there, or none.
pub(crate) fn register(waker: &mut Option<Waker>, context: &Context<'_>) {
    match waker {
        Some(waker) => waker.clone_from(context.waker()),
        None => *waker = Some(context.waker().clone()),
    }
}

/// Logs a closed connection. Only one that broke a rule or a limit is worth a warning.
pub(crate) fn log_closed(Closed { address, cause, .. }: &Closed) {
    match cause {
        CloseCause::Local | CloseCause::Idle(_) | CloseCause::Lost(_) => {
            tracing::debug!(?address, %cause, "disconnected");
        }
        _ => tracing::warn!(?address, %cause, "disconnected"),
    }
}

/// A seed that differs between calls and between processes.
fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
