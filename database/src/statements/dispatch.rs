//! Hands each kind of statement to the code that carries it out.

use fulmar_catalog::Scope;
use fulmar_realtime::InLine;

use super::{
    change, columns, export, insert, kill, options, retention, show, tables, transfer, vacuum,
    views,
};
use crate::cluster::Order;
use crate::materialized::statements as materialized;
use crate::planning::Planner;
use crate::session::Conduct;
use crate::syntax::Statement;
use crate::{Error, Result, Rows, Session, access, load, sources};

pub(crate) async fn run(
    session: &Session,
    owned: Planner<'_>,
    statement: Statement,
    place: Option<InLine>,
) -> Result<Rows> {
    let planner = &owned;
    planner.authorize(&statement)?;
    let database = planner.database;
    let rows = match statement {
        Statement::Query(query) => {
            Ok(Rows::new(planner.execute(planner.plan_query(query).await?).await?))
        }
        Statement::Explain(explain) => Ok(Rows::new(planner.explain(explain).await?)),
        Statement::Show(what) => show::show(session, planner, what).await,
        Statement::CreateTable(create) => tables::create(planner, create).await,
        Statement::DropTables { drop, cascades } => tables::drop(planner, drop, cascades).await,
        Statement::Truncate(names) => tables::truncate(planner, &names).await,
        Statement::CreateView(create) => views::create(planner, create).await,
        Statement::DropViews(drop) => views::drop(planner, drop).await,
        Statement::CreateMaterializedView(create, options) => {
            Box::pin(materialized::create(planner, create, options)).await
        }
        Statement::DropMaterializedViews(drop) => materialized::drop(planner, drop).await,
        Statement::Refresh(name) => materialized::refresh(planner, &name).await,
        Statement::Change(it) => {
            Rows::counted(Box::pin(change::change(session, planner, it, place)).await?)
        }
        Statement::Insert(insert) => Rows::written(insert::insert(planner, insert).await?),
        Statement::CopyFrom(copy) => Rows::written(load::copy_from(planner, copy).await?),
        Statement::CopyTo(copy) => Rows::counted(export::copy_to(planner, copy).await?),
        Statement::CopyIn(copy) => transfer::copy_in(session, planner, copy),
        Statement::CopyOut(copy) => transfer::copy_out(session, planner, copy).await,
        Statement::RenameTable { table, name } => tables::rename(planner, &table, name).await,
        Statement::AlterColumns { table, changes } => {
            Box::pin(columns::alter(planner, &table, &changes)).await
        }
        Statement::AddFiles { table, patterns } => Rows::number(
            "files",
            planner.tables().add_files(planner.table(&table)?, &patterns).await?,
        ),
        Statement::DropFiles { table, patterns } => Rows::number(
            "files",
            planner.tables().drop_files(planner.table(&table)?, &patterns).await?,
        ),
        Statement::SetOptions { table, changes } => {
            Box::pin(options::alter(planner, &table, changes)).await
        }
        Statement::AlterDatabase(changes) => retention::alter(planner, changes).await,
        Statement::Vacuum(it) => return Box::pin(vacuum::vacuum(owned, it)).await,
        Statement::Checkpoint => {
            Rows::number("version", database.order(Order::Checkpoint).await?.version.0)
        }
        Statement::Optimize(table) => {
            let id = planner.table(&table)?.id;
            if planner.standing.has_created(&Scope::Table(id)) {
                return Err(Error::invalid(format!(
                    "`{table}` is not committed yet; COMMIT first"
                )));
            }
            database.order(Order::Optimize(id)).await?;
            Ok(Rows::done())
        }
        Statement::Transaction(control) => session.control(control).await,
        Statement::Users(statement) => access::statements::run(planner, statement).await,
        Statement::Sources(statement) => sources::statements::run(planner, statement).await,
        Statement::KillQuery(id) => kill::kill(planner, id),
        Statement::Set { name, value } => {
            if let Some(version) = Conduct::version_in(&name, value.as_deref())? {
                database.tables.store.snapshot_at(version).await?;
            }
            session.change(&name, value.as_deref())?;
            Ok(Rows::done())
        }
    };
    Ok(rows?.read_by(planner))
}
