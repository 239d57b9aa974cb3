//! Has the threads of low priority give their cores to any other thread at once.
//!
//! `SCHED_IDLE` alone is not enough. Linux may owe even such a thread some time, and then leaves it
//! running until its next tick, milliseconds away. A thread that yields forfeits that time, but
//! DataFusion's operators have long steps in which none could. So while one of these threads is at
//! work a timer interrupts it, and the signal's handler yields.

use std::cell::OnceCell;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, mem, ptr};

use tokio::runtime::Builder;

/// An interruption costs about 10 µs.
const INTERVAL: Duration = Duration::from_micros(500);

/// By default it is ignored, so a late one does no harm.
const SIGNAL: libc::c_int = libc::SIGURG;

/// Tokio does not say when a thread for blocking work is idle, so its timer runs until it ends.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(100);

thread_local! {
    static TIMER: OnceCell<Timer> = const { OnceCell::new() };
}

pub(super) fn give_way(threads: &mut Builder) -> &mut Builder {
    threads
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .on_thread_start(|| match lower_priority().and_then(|()| Timer::for_this_thread()) {
            Ok(timer) => TIMER.with(|own| own.get_or_init(|| timer).fire_every(INTERVAL)),
            Err(cause) => tracing::warn!(%cause, "long queries may delay small ones"),
        })
        .on_thread_park(|| interrupt_every(Duration::ZERO))
        .on_thread_unpark(|| interrupt_every(INTERVAL))
}

fn interrupt_every(interval: Duration) {
    TIMER.with(|own| own.get().map(|timer| timer.fire_every(interval)));
}

fn lower_priority() -> io::Result<()> {
    // SAFETY: a `sched_param` is plain numbers, and zero is the one priority of this policy. The
    // call only reads it, and changes only the calling thread.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &mem::zeroed()) })
}

/// Whether the signal is ours. A program that embeds the server may have its own use for it.
fn has_handler() -> bool {
    extern "C" fn yield_core(_: libc::c_int) {
        // SAFETY: a bare system call that cannot fail, and so leaves `errno` alone.
        unsafe { libc::sched_yield() };
    }
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: zeros are a valid `sigaction`, both pointers are to live ones or null, and the
    // handler touches no memory.
    *INSTALLED.get_or_init(|| unsafe {
        let (mut theirs, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
        ours.sa_sigaction = yield_core as *const () as usize;
        ours.sa_flags = libc::SA_RESTART;
        libc::sigaction(SIGNAL, ptr::null(), &mut theirs) == 0
            && theirs.sa_sigaction == libc::SIG_DFL
            && libc::sigaction(SIGNAL, &ours, ptr::null_mut()) == 0
    })
}

/// Signals the thread that made it.
struct Timer(libc::timer_t);

impl Timer {
    fn for_this_thread() -> io::Result<Self> {
        if !has_handler() {
            return Err(io::Error::other("SIGURG is in use"));
        }
        let mut timer = ptr::null_mut();
        // SAFETY: zeros are a valid `sigevent`, and both pointers are to live locals.
        check(unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
            event.sigev_notify_thread_id = libc::gettid();
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer)
        })?;
        Ok(Self(timer))
    }

    /// The interval is under a second. Zero stops the timer.
    fn fire_every(&self, interval: Duration) {
        let interval = libc::timespec { tv_sec: 0, tv_nsec: interval.subsec_nanos().into() };
        let setting = libc::itimerspec { it_interval: interval, it_value: interval };
        // SAFETY: the timer lives as long as `self`, and the setting is only read.
        unsafe { libc::timer_settime(self.0, 0, &setting, ptr::null_mut()) };
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: it was made by `timer_create`, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
