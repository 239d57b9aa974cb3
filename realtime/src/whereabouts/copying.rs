//! Copying what is kept of one log into another.

use fulmar_catalog::Version;

use super::Site;
use crate::history::list_checkpoints;
use crate::log::{LOG_FOLDER, Movable, Read};
use crate::{Result, StoreError};

/// Without a destination, it only makes sure that all of the log can be read.
pub(super) async fn copy(site: &Site, from: &dyn Movable, to: Option<&dyn Movable>) -> Result<()> {
    let checkpoints = list_checkpoints(&site.objects).await?;
    let starts = Vec::from_iter([0].into_iter().chain(checkpoints.keys().copied()).map(Version));
    let mut last = Version(0);
    for &start in &starts {
        let mut reader = from.read_after(start);
        let mut read = reader.read().await?;
        if matches!(read, Read::Gone) {
            continue;
        }
        if let Some(to) = to {
            to.begin_filling(start).await?;
        }
        last = start;
        while let Read::Groups(groups) = read {
            last = groups.last().map_or(last, |group| group.last());
            // Each checkpoint has to stay a place up to which the log can be trimmed.
            let parts = groups.chunk_by(|group, _| !checkpoints.contains_key(&group.last().0));
            let parts = Vec::from_iter(parts.map(<[_]>::to_vec));
            if let Some(to) = to {
                for part in parts {
                    to.fill(part).await?;
                }
            }
            read = reader.read().await?;
        }
        if matches!(read, Read::End) && starts.last() <= Some(&last) {
            return Ok(());
        }
        break;
    }
    let problem = format!("the records after version {last} are missing");
    Err(StoreError::damaged(format!("{LOG_FOLDER} of {}", site.place), problem))
}
