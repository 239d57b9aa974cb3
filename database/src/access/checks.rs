//! Every rule about who may do what.
//!
//! [`Planner::authorize`] covers what a statement changes. What it reads is checked as each name is
//! resolved, so it makes no difference where in a query, or in which view, the name stands.

use fulmar_catalog::{Rights, Scope, Table};

use crate::planning::{Planner, Source};
use crate::syntax::{
    IfTaken, Show, SourceAction, SourceStatement, Statement, UserStatement, Vacuum, quote,
};
use crate::transaction::conflict;
use crate::{Cause, Error, ErrorKind, Result, User, Users, Warrant};

/// The engine's other settings decide how much memory and how many threads a query takes, and what
/// it does to the shared caches.
const OPEN_SETTINGS: [&str; 5] = [
    "datafusion.execution.time_zone",
    "datafusion.explain.",
    "datafusion.format.",
    "datafusion.sql_parser.default_null_ordering",
    "datafusion.sql_parser.parse_float_as_decimal",
];

impl Planner<'_> {
    pub fn authorize(&self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Show(Show::Create(name)) if !self.may_see(name) => {
                self.require(name, Rights::READ)
            }
            Statement::Query(_) | Statement::Explain(_) | Statement::Show(_) => Ok(()),
            Statement::CopyOut(_) | Statement::Transaction(_) => Ok(()),
            // These check for themselves.
            Statement::Set { .. } | Statement::KillQuery(_) => Ok(()),
            Statement::CreateTable(create) => {
                self.check_may_create(&create.name, create.if_taken == IfTaken::Replace)
            }
            Statement::CreateView(create) | Statement::CreateMaterializedView(create, _) => {
                self.check_may_create(&create.name, create.if_taken == IfTaken::Replace)
            }
            Statement::DropTables { drop, .. }
            | Statement::DropViews(drop)
            | Statement::DropMaterializedViews(drop) => self.administer(&drop.names),
            Statement::AlterColumns { table, .. } => self.administer([table]),
            Statement::RenameTable { table, name } => {
                self.administer([table]).and_then(|()| self.check_may_create(name, false))
            }
            Statement::Truncate(names) => self.administer(names),
            Statement::Insert(insert) | Statement::Change(insert) => {
                self.writable(&insert.table).map(drop)
            }
            Statement::CopyFrom(copy) | Statement::CopyIn(copy) => {
                self.writable(&copy.table).map(drop)
            }
            Statement::CopyTo(_) => self.check_may_use_files(),
            Statement::AddFiles { table, .. } | Statement::DropFiles { table, .. } => {
                self.administer([table]).and_then(|()| self.check_may_use_files())
            }
            Statement::Optimize(name) | Statement::Refresh(name) => self.administer([name]),
            Statement::SetOptions { table, .. } => self.administer([table]),
            Statement::Vacuum(Vacuum { table: Some(table), retain: None }) => {
                self.administer([table])
            }
            // All tables share one history.
            Statement::Vacuum(_) => {
                self.check_is_read_write()?;
                self.require_superuser("run VACUUM on the whole database, or with RETAIN")
            }
            Statement::AlterDatabase(_) => {
                self.check_is_read_write()?;
                self.require_superuser("alter the database")
            }
            Statement::Checkpoint => self.require_superuser("run CHECKPOINT"),
            Statement::Users(statement) => self.authorize_for_users(statement),
            Statement::Sources(statement) => self.authorize_for_sources(statement),
        }
    }

    /// Options say where the server connects, and where it sends stored passwords.
    fn authorize_for_sources(&self, statement: &SourceStatement) -> Result<()> {
        self.check_is_read_write()?;
        let names = match statement {
            SourceStatement::Create { .. }
            | SourceStatement::Alter { action: SourceAction::Set(_), .. } => {
                return self.require_superuser("create a source or change its options");
            }
            SourceStatement::Alter { name, .. } => std::slice::from_ref(name),
            SourceStatement::Drop(drop) => &drop.names[..],
        };
        let sources = names.iter().filter_map(|name| self.catalog().source_named(name));
        self.administer(sources.filter_map(|it| Some(&self.catalog().table(it.table)?.name)))
    }

    fn authorize_for_users(&self, statement: &UserStatement) -> Result<()> {
        self.check_is_read_write()?;
        let is_own = |name: Option<&String>| {
            self.user().is_some_and(|user| name.is_none_or(|name| name == user.name()))
        };
        // Or a token could be traded for access that outlasts it.
        let knows_password = self.user().is_some_and(|user| user.token.is_none());
        match statement {
            UserStatement::Alter { name, options } if options.are_only_a_password() => {
                match is_own(Some(name)) && knows_password {
                    true => Ok(()),
                    false => self.require_superuser("change another's password, or do so by token"),
                }
            }
            UserStatement::Create { .. } | UserStatement::Alter { .. } | UserStatement::Drop(_) => {
                self.require_superuser("manage users")
            }
            UserStatement::CreateToken { token, .. } => {
                match is_own(token.user.as_ref()) && knows_password {
                    true => Ok(()),
                    false => self.require_superuser("make a token for another, or do so by token"),
                }
            }
            UserStatement::DropToken { token, .. } if is_own(token.user.as_ref()) => Ok(()),
            UserStatement::DropToken { .. } => self.require_superuser("drop another's token"),
            UserStatement::Grant(grant) | UserStatement::Revoke(grant) => match &grant.names {
                Some(names) => self.administer(names),
                None => self.require_superuser("grant or revoke rights over the whole database"),
            },
        }
    }

    /// Who is calling, unless it is the program that opened the database.
    pub fn user(&self) -> Option<&User> {
        self.standing.user()
    }

    pub fn is_superuser(&self) -> bool {
        self.standing.is_superuser()
    }

    /// Whether listings show this table or view.
    pub fn may_see(&self, name: &str) -> bool {
        let rights = self.scope_of(name).map(|scope| self.standing.rights(&scope));
        rights.is_some_and(|held| held.contains(Rights::READ) || held.contains(Rights::WRITE))
    }

    /// Whether a plan that was made for anyone from these sources may run for this caller.
    pub fn may_read(&self, sources: &[Source]) -> bool {
        let is_unwatched = self.is_superuser() && self.standing.transaction().is_none();
        is_unwatched
            || sources.iter().all(|source| match source {
                Source::Named(name) => self.require(name, Rights::READ).is_ok(),
                // See `revisit`.
                Source::Past { .. } => true,
                Source::Other => false,
            })
    }

    /// A table whose rows are to be changed.
    pub fn writable(&self, name: &str) -> Result<&Table> {
        self.check_is_read_write()?;
        self.require(name, Rights::WRITE)?;
        self.table(name)
    }

    pub fn check_may_create(&self, name: &str, replaces: bool) -> Result<()> {
        self.administer(replaces.then_some(name))?;
        self.require_everywhere(Rights::CREATE, "create tables and views")
    }

    /// Files under the allowed paths may hold the rows of any table, so this is a right of its own.
    pub fn check_may_use_files(&self) -> Result<()> {
        self.require_everywhere(Rights::FILES, "read or write files")
    }

    /// A name that stands for nothing passes, for the statement itself to report.
    pub fn require(&self, name: &str, right: Rights) -> Result<()> {
        match self.scope_of(name).filter(|scope| !self.exercise(scope, right)) {
            None => Ok(()),
            Some(scope)
                if self.standing.is_gone(&scope) && self.standing.past_version().is_some() =>
            {
                Err(self.lacks(&format!("read `{name}`, which has since been dropped"), right, ""))
            }
            Some(scope) if self.standing.is_gone(&scope) => {
                Err(conflict(format!("`{name}` has been dropped or replaced")))
            }
            Some(_) => {
                let action = match right {
                    Rights::READ => "read",
                    Rights::WRITE => "write to",
                    _ => "administer",
                };
                Err(self.lacks(
                    &format!("{action} `{name}`"),
                    right,
                    &format!(" ON {}", quote(name)),
                ))
            }
        }
    }

    pub fn scope_of(&self, name: &str) -> Option<Scope> {
        match self.catalog().table_named(name) {
            Some(table) => Some(Scope::Table(table.id)),
            None => self.catalog().view(name).map(|_| Scope::View(name.to_owned())),
        }
    }

    /// The rights on which the statement's result rests.
    pub fn take_warrant(&self) -> Warrant {
        let needs = std::mem::take(&mut *self.needs.lock());
        Warrant { is_superusers: self.is_superuser(), needs }
    }

    fn exercise(&self, scope: &Scope, rights: Rights) -> bool {
        if !self.is_superuser() {
            self.needs.lock().push((scope.clone(), rights));
        }
        self.standing.exercise(scope, rights)
    }

    fn administer(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        self.check_is_read_write()?;
        names.into_iter().try_for_each(|name| self.require(name.as_ref(), Rights::ADMIN))
    }

    fn require_everywhere(&self, right: Rights, action: &str) -> Result<()> {
        match self.exercise(&Scope::All, right) {
            true => Ok(()),
            false => Err(self.lacks(action, right, "")),
        }
    }

    fn require_superuser(&self, action: &str) -> Result<()> {
        match self.exercise(&Scope::All, Rights::SUPERUSER) {
            true => Ok(()),
            false => Err(only_for_superusers(action)),
        }
    }

    fn lacks(&self, action: &str, right: Rights, on: &str) -> Error {
        let (user, right) = (self.user().map_or("", User::name), String::from_iter(right.names()));
        let remedy = format!("ask for GRANT {right}{on} TO {}", quote(user));
        Error::new(
            ErrorKind::Forbidden,
            format!("permission denied: `{user}` may not {action}; {remedy}"),
        )
    }

    fn check_is_read_write(&self) -> Result<()> {
        if let Some(version) = self.standing.past_version() {
            let message = format!(
                "the session reads version {version}, so it cannot write; run RESET fulmar.version"
            );
            return Err(Error::invalid(message).because(Cause::ReadOnly));
        }
        if self.standing.transactions.modes().is_read_only == Some(true) {
            let message = "a read-only transaction cannot write; use BEGIN READ WRITE";
            return Err(Error::invalid(message).because(Cause::ReadOnly));
        }
        Ok(())
    }
}

impl Users<'_> {
    pub(crate) fn check_may_set(self, user: &User, name: &str) -> Result<()> {
        let key = name.to_ascii_lowercase();
        let is_the_engines = key.starts_with("datafusion.") || key.starts_with("fulmar.");
        let is_open = !is_the_engines || OPEN_SETTINGS.iter().any(|it| key.starts_with(it));
        match is_open || self.is_superuser(user) {
            true => Ok(()),
            false => Err(only_for_superusers(&format!("change `{key}`"))),
        }
    }
}

fn only_for_superusers(action: &str) -> Error {
    Error::new(ErrorKind::Forbidden, format!("permission denied: only a superuser may {action}"))
}
