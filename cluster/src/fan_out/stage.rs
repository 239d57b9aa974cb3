//! Runs one stage of several, which may read something other than a scan.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_exec::{Lot, ScanExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{Caller, Driver, Feed, Parcel, Tally, divided_scan};
use crate::{Plan, Spread};

/// Has the workers run a fragment on these units, or else on all those of its scan.
pub(crate) fn run_fragment(
    fragment: &Plan,
    lots: Option<Vec<Lot>>,
    spread: &Spread,
    tally: &Arc<Tally>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let snapshot = any_scan(fragment).map(ScanExec::held_snapshot).unwrap_or_default();
    let caller = Caller::new(fragment, snapshot, spread, tally)?;
    let driver = match lots {
        Some(lots) => Driver::of_lots(caller, None, lots),
        None => {
            let scan = divided_scan(fragment).ok_or_else(|| internal_datafusion_err!("no scan"))?;
            Driver::new(caller, scan.survey(&spread.settings)?)
        }
    };
    let parcels = stream::try_unfold(Feed::of(driver), |feed| async move {
        let parcel = Feed::next(&feed).await?;
        Result::<_>::Ok(parcel.map(|parcel| (parcel, feed)))
    });
    let schema = fragment.schema();
    let batches = move |parcel: Result<Parcel>| parcel?.batches(schema.clone());
    Ok(parcels.map(batches).try_flatten().boxed())
}

fn any_scan(plan: &Plan) -> Option<&ScanExec> {
    plan.downcast_ref::<ScanExec>().or_else(|| plan.children().into_iter().find_map(any_scan))
}
