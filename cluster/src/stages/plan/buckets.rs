//! Finds the files of each bucket of a join's key.

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use fulmar_catalog::ColumnId;
use fulmar_exec::{Lot, Shard};
use fulmar_planner_rules::joins::Division;

use super::small_side::plain_column;
use crate::stages::{Buckets, Route, Step};
use crate::{Plan, Spread};

impl Spread {
    /// How the files of most of a side's rows are divided by a key.
    pub(super) fn division(&self, side: &Plan, key: &PhysicalExprRef) -> Option<Division> {
        let (scan, position) = plain_column(side, key)?;
        let definition = &scan.spec().definition;
        let column = definition.columns[position].id;
        let division = Division::of(&definition.layout, column)?;
        let (mut divided, mut all) = (0, 0);
        for lot in scan.survey(&self.settings).ok()?.units(1) {
            divided += bucket_of(&lot, column, division.buckets()).map_or(0, |_| lot.rows);
            all += lot.rows;
        }
        (divided * 2 >= all).then_some(division)
    }

    /// The side, read by the parts of a route whose one key has a [`Self::division`].
    pub(super) fn in_buckets(&self, side: &Plan, route: Route) -> Result<Plan> {
        let found = plain_column(side, &route.keys[0]).zip(route.buckets);
        let ((scan, position), buckets) =
            found.ok_or_else(|| internal_datafusion_err!("a side has no buckets"))?;
        let column = scan.spec().definition.columns[position].id;
        let (mut stored, mut strays, mut rows) = (vec![Vec::new(); route.parts], Vec::new(), 0);
        for lot in scan.survey(&self.settings)?.units(1) {
            rows += lot.rows;
            match bucket_of(&lot, column, buckets) {
                Some(bucket) => stored[bucket as usize % route.parts].push(lot.unit),
                None => strays.push(lot.unit),
            }
        }
        let stored = stored.into_iter().map(Shard::of).collect();
        let (strays, table) = (Shard::of(strays), scan.spec().table.0);
        Ok(Buckets { route, stored, strays, table, rows, only: None }.over(vec![side.clone()]))
    }
}

fn bucket_of(lot: &Lot, column: ColumnId, buckets: u32) -> Option<u32> {
    Division::bucket_of_file(lot.file.as_ref()?, column, buckets)
}
