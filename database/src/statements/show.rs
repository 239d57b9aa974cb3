//! `SHOW` and `DESCRIBE`.

use arrow::array::RecordBatch;
use fulmar_catalog::{ColumnDefinition, Table};

use crate::access::listings;
use crate::planning::{Planner, type_text};
use crate::syntax::{Query, Show, quote};
use crate::system::{Listing, batch};
use crate::{Result, Rows, Session};

pub(crate) async fn show(session: &Session, planner: &Planner<'_>, what: Show) -> Result<Rows> {
    Ok(Rows::from_batch(match what {
        Show::Tables => tables(planner)?,
        Show::Functions => functions(planner)?,
        Show::Columns(query) => columns(planner, query).await?,
        Show::Create(name) => {
            let statement = Listing(vec![match planner.catalog().view(&name) {
                Some(query) => match planner.catalog().materialized_view(&name) {
                    Some(view) => crate::materialized::create_text(planner, view),
                    None => format!("CREATE VIEW {} AS {query}", quote(&name)),
                },
                None => create_table_text(planner.table(&name)?),
            }]);
            batch([("statement", statement.text(Some))])?
        }
        Show::Transaction(name) => {
            let value = Listing(vec![planner.standing.transactions.setting(name)]);
            batch([(name, value.text(Some))])?
        }
        Show::Users(what) => listings::list(planner, &what)?,
        Show::Sources => crate::sources::listing::sources(planner)?,
        Show::Settings => {
            let entries = Listing(session.settings());
            batch([
                ("name", entries.text(|entry| Some(&entry.key))),
                ("value", entries.text(|entry| entry.value.as_ref())),
                ("description", entries.text(|entry| Some(entry.description.trim()))),
            ])?
        }
        Show::Setting(name) => {
            let entry = Listing(vec![session.find_setting(&name)?]);
            batch([
                ("name", entry.text(|entry| Some(&entry.key))),
                ("value", entry.text(|entry| entry.value.as_ref())),
            ])?
        }
    }))
}

fn tables(planner: &Planner) -> Result<RecordBatch> {
    let tables = planner.catalog().tables().map(|table| (table.name.as_str(), "table"));
    let kind =
        |name| planner.catalog().materialized_view(name).map_or("view", |_| "materialized view");
    let views = planner.catalog().views().map(|(name, _)| (name, kind(name)));
    let mut names =
        Listing(tables.chain(views).filter(|(name, _)| planner.may_see(name)).collect());
    names.0.sort_unstable();
    Ok(batch([
        ("table_name", names.text(|(name, _)| Some(name))),
        ("table_type", names.text(|(_, kind)| Some(kind))),
    ])?)
}

fn functions(planner: &Planner) -> Result<RecordBatch> {
    let state = &planner.context.state;
    let mut functions = Listing(Vec::new());
    macro_rules! list {
        ($($registry:ident $kind:literal),*) => {$(
            let named = state.$registry().iter();
            functions.0.extend(named.filter_map(|(name, function)| {
                Some((name, $kind, function.documentation()?))
            }));
        )*};
    }
    list!(
        scalar_functions "scalar", higher_order_functions "scalar",
        aggregate_functions "aggregate", window_functions "window"
    );
    functions.0.sort_unstable_by_key(|(name, kind, _)| (*name, *kind));
    Ok(batch([
        ("function_name", functions.text(|(name, ..)| Some(name))),
        ("function_type", functions.text(|(_, kind, _)| Some(kind))),
        ("syntax", functions.text(|(.., manual)| Some(&manual.syntax_example))),
        ("description", functions.text(|(.., manual)| Some(&manual.description))),
    ])?)
}

async fn columns(planner: &Planner<'_>, query: Query) -> Result<RecordBatch> {
    let plan = planner.analyze(planner.plan_query(query).await?)?;
    let fields = Listing(plan.schema().fields().to_vec());
    Ok(batch([
        ("column_name", fields.text(|field| Some(field.name()))),
        ("data_type", fields.text(|field| Some(field.data_type().to_string()))),
        ("is_nullable", fields.text(|field| Some(if field.is_nullable() { "YES" } else { "NO" }))),
    ])?)
}

fn create_table_text(Table { name, definition, .. }: &Table) -> String {
    let column = |ColumnDefinition { field, default, .. }: &ColumnDefinition| {
        let not_null = if field.is_nullable() { "" } else { " NOT NULL" };
        let default = default.as_ref().map(|text| format!(" DEFAULT {text}")).unwrap_or_default();
        format!("{} {}{not_null}{default}", quote(field.name()), type_text(field.data_type()))
    };
    let columns: Vec<_> = definition.columns.iter().map(column).collect();
    let options = super::options::texts(definition)
        .into_iter()
        .filter_map(|(name, text)| Some(format!("{name} = '{}'", text?.replace('\'', "''"))));
    let options = options.reduce(|list, option| format!("{list}, {option}"));
    let options = options.map(|list| format!(" WITH ({list})")).unwrap_or_default();
    format!("CREATE TABLE {} ({}){options}", quote(name), columns.join(", "))
}
