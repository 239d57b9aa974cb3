//! Keeps asking where a topic's partitions start and end. It stands apart from the reader, so that
//! the lag shows while that waits, and a partition without a leader holds up no other.

use fulmar_catalog::Source;
use fulmar_realtime::kafka::Inspector;

use super::settings::Settings;
use super::{Post, SURVEY_INTERVAL, note, without_panics};
use crate::Result;

pub(super) fn run(post: &Post) {
    while let Some(source) = post.source() {
        let mut has_worked = false;
        // A connection that has worked may just be stale, so a new one gets its chance first.
        if let Err(error) = without_panics(|| watch(post, &source, &mut has_worked))
            && !has_worked
            && !post.stop.is_cancelled()
        {
            let mut status = post.status.lock();
            note(&mut status.watching_failure, &source, &error);
            status.bounds = None;
            drop(status);
            post.sleep_while(SURVEY_INTERVAL, |now| now.options == source.options);
        }
    }
}

/// Returns when the source's options change, or its topic does.
fn watch(post: &Post, source: &Source, has_worked: &mut bool) -> Result<()> {
    let inspector = Inspector::new(&Settings::new(&source.options)?.connection()?)?;
    let topic = inspector.describe(&post.stop)?;
    loop {
        let (starts, ends) = (inspector.starts(topic)?, inspector.ends(topic)?);
        let bounds = ends.into_iter().filter_map(|(at, end)| Some((at, (*starts.get(&at)?, end))));
        let mut status = post.status.lock();
        (status.bounds, status.watching_failure) = (Some(bounds.collect()), None);
        drop(status);
        *has_worked = true;
        let is_same = |now: &Source| now.options == source.options;
        post.sleep_while(SURVEY_INTERVAL, is_same);
        if !post.source().is_some_and(|now| is_same(&now))
            || inspector.describe(&post.stop)? != topic
        {
            return Ok(());
        }
    }
}
