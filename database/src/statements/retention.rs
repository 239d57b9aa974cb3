//! `ALTER DATABASE`, whose one option says how long old versions are kept.

use fulmar_catalog::{Change, HistoryChange};

use super::options::age;
use crate::planning::Planner;
use crate::syntax::OptionChanges;
use crate::{Error, Result, Rows};

pub(crate) async fn alter(planner: &Planner<'_>, changes: OptionChanges) -> Result<Rows> {
    if let Some((name, _)) = changes.iter().find(|(name, _)| name != "retention") {
        let remedy = "a database's only option is retention";
        return Err(Error::unsupported(format!("the option `{name}`"), remedy));
    }
    let [(_, text)] = &changes[..] else { return Err(Error::invalid("retention is given twice")) };
    let retention = text.as_deref().map(age).transpose().map_err(|it| it.within("retention"))?;
    planner.commit(vec![Change::History(HistoryChange::Retain(retention))]).await?;
    Ok(Rows::done())
}
