//! Works on several chunks at once, and gives the results in the file's order.

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use crate::chunks::{Chunk, Chunks};
use crate::error::Result;
use crate::source::Source;

/// One thread cuts chunks, and cannot feed more workers than this.
const WORKERS_MAX: usize = 16;

/// Asking reads several files of the system, which takes longer than a short text does.
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

type Work<T> = dyn Fn(&Source, Chunk) -> Result<T> + Send + Sync;

enum Job<T> {
    Running(JoinHandle<Result<T>>),
    Done(Result<T>),
}

/// Ends after the first error. A chunk takes milliseconds, so each gets a thread of its own.
pub(crate) struct InOrder<T> {
    source: Arc<Source>,
    /// `None` once nothing more is to be read.
    chunks: Option<Chunks>,
    rows_max: usize,
    work: Arc<Work<T>>,
    jobs: VecDeque<Job<T>>,
    jobs_max: usize,
}

impl<T: Send + 'static> InOrder<T> {
    pub fn new(
        (source, chunks): (Source, Chunks),
        rows_max: usize,
        work: impl Fn(&Source, Chunk) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            source: Arc::new(source),
            chunks: Some(chunks),
            rows_max,
            work: Arc::new(work),
            jobs: VecDeque::new(),
            jobs_max: CORES.min(WORKERS_MAX) + 1,
        }
    }

    fn start_job(&mut self) -> Option<Job<T>> {
        let chunks = self.chunks.as_mut()?;
        let chunk = match chunks.next(|text| self.source.cut(text, self.rows_max)) {
            Ok(chunk) => chunk?,
            Err(error) => {
                self.chunks = None;
                return Some(Job::Done(Err(error)));
            }
        };
        if chunk.is_last {
            return Some(Job::Done((self.work)(&self.source, chunk)));
        }
        let (source, work) = (Arc::clone(&self.source), Arc::clone(&self.work));
        Some(Job::Running(thread::spawn(move || work(&source, chunk))))
    }
}

impl<T: Send + 'static> Iterator for InOrder<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        while self.jobs.len() < self.jobs_max
            && let Some(job) = self.start_job()
        {
            self.jobs.push_back(job);
        }
        let result = match self.jobs.pop_front()? {
            Job::Running(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            Job::Done(result) => result,
        };
        if result.is_err() {
            self.chunks = None;
            self.jobs.clear();
        }
        Some(result)
    }
}
