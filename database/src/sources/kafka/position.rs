//! Where in its topic a source reads: as the user says, and when the brokers no longer have that.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use fulmar_catalog::{Position, Progress, SourceOptions};
use fulmar_realtime::kafka::{Inspector, Topic};
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use crate::planning::Planner;
use crate::{Error, Result};

enum Start {
    Latest,
    EpochMs(i64),
    Offsets(BTreeMap<i32, i64>),
}

/// The position that `text` stands for now. Only `earliest` needs no answer from the brokers.
pub(in crate::sources) async fn locate(
    planner: &Planner<'_>,
    options: &SourceOptions,
    text: &str,
) -> Result<Position> {
    if text.eq_ignore_ascii_case("earliest") {
        return Ok(Position::default());
    }
    let zone = planner.context.options().execution.time_zone.as_deref();
    let start = parse(text, zone.unwrap_or("UTC").parse()?)?;
    let (settings, stop) = (Settings::new(options)?, CancellationToken::new());
    let _on_cancel = stop.clone().drop_guard();
    let ask = move || {
        let inspector = Inspector::new(&settings.connection()?)?;
        let topic = inspector.describe(&stop)?;
        let offsets = match start {
            Start::Latest => inspector.ends(topic)?,
            Start::EpochMs(time) => inspector.offsets_since(topic, time)?,
            Start::Offsets(given) => checked(given, &inspector, topic)?,
        };
        Ok(Position { topic_id: topic.id, offsets })
    };
    tokio::task::spawn_blocking(ask).await?
}

fn parse(text: &str, zone: Tz) -> Result<Start> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?))
    };
    let offsets: Option<BTreeMap<_, _>> = text.split(',').map(pair).collect();
    if text.eq_ignore_ascii_case("latest") {
        Ok(Start::Latest)
    } else if let Some(offsets) = offsets.filter(|it| it.len() == text.split(',').count()) {
        Ok(Start::Offsets(offsets))
    } else if let Ok(time) = string_to_datetime(&zone, text) {
        Ok(Start::EpochMs(time.timestamp_millis()))
    } else {
        Err(Error::invalid(
            "a source starts at 'earliest', at 'latest', at a time such as '2026-01-31 12:00:00', \
             or at one offset for each partition, as in '0:120,1:95'",
        ))
    }
}

/// Each partition must be named, since any guess for the others would double or skip messages.
fn checked(
    given: BTreeMap<i32, i64>,
    inspector: &Inspector,
    topic: Topic,
) -> Result<BTreeMap<i32, i64>> {
    let (starts, ends) = (inspector.starts(topic)?, inspector.ends(topic)?);
    if !given.keys().eq(ends.keys()) {
        let last = topic.partitions - 1;
        let message = format!("the topic has partitions 0 to {last}; give an offset for each");
        return Err(Error::invalid(message));
    }
    for (partition, offset) in &given {
        let (start, end) = (starts.get(partition).copied().unwrap_or_default(), ends[partition]);
        if !(start..=end).contains(offset) {
            return Err(Error::invalid(format!(
                "partition {partition} has no offset {offset}; give one from {start} to {end}"
            )));
        }
    }
    Ok(given)
}

/// Starts again on a topic that has taken the name of the one that was being read.
pub(super) fn anew(topic: Topic) -> Progress {
    let incident = "the topic was deleted and made anew, so the new one is read from its start; \
                    any messages of the old one that had not been read are lost";
    Progress {
        position: Position { topic_id: topic.id, offsets: BTreeMap::new() },
        starts_anew: true,
        incident: Some(incident.to_owned()),
        ..Progress::default()
    }
}

/// Moves any offsets that their partitions do not have to the nearest that they do.
pub(super) fn within_range(
    inspector: &Inspector,
    topic: Topic,
    position: &Position,
) -> Result<Option<Progress>> {
    let (starts, ends) = (inspector.starts(topic)?, inspector.ends(topic)?);
    let mut progress = Progress::default();
    for (partition, &offset) in &position.offsets {
        let Some((&start, &end)) = starts.get(partition).zip(ends.get(partition)) else { continue };
        let (moved, incident) = if offset < start {
            progress.counts.lost += (start - offset) as u64;
            let last = start - 1;
            let incident = format!(
                "the brokers deleted offsets {offset} to {last} of partition {partition} before \
                 they were read; keep the topic's messages for longer"
            );
            (start, incident)
        } else if offset <= end {
            continue;
        } else if topic.id.is_some() {
            let incident = format!(
                "partition {partition} was cut back from offset {offset} to {end}, so the table \
                 may have rows that the topic has lost, and lack some that replaced them"
            );
            (end, incident)
        } else {
            // Without an id, this is the only sign of a new topic.
            return Ok(Some(anew(topic)));
        };
        progress.position.offsets.insert(*partition, moved);
        progress.incident = Some(incident);
    }
    Ok(progress.incident.is_some().then_some(progress))
}
