//! Statements about users, their rights and their tokens.

use datafusion::sql::sqlparser::tokenizer::Token;
use fulmar_catalog::Rights;

use super::Grammar;
use crate::syntax::{
    Drop, Expiry, Grant, Password, Statement, TokenName, UserListing, UserOptions, UserStatement,
};
use crate::{Error, Result};

const RIGHTS: [(&str, Rights); 9] = [
    ("READ", Rights::READ),
    ("SELECT", Rights::READ),
    ("WRITE", Rights::WRITE),
    ("INSERT", Rights::WRITE),
    ("UPDATE", Rights::WRITE),
    ("DELETE", Rights::WRITE),
    ("ADMIN", Rights::ADMIN),
    ("CREATE", Rights::CREATE),
    ("FILES", Rights::FILES),
];

impl Grammar<'_> {
    pub(super) fn create_user(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.words("IF NOT EXISTS"), self.name()?);
        let options = self.user_options()?;
        Ok(Statement::Users(UserStatement::Create { name, if_not_exists, options }))
    }

    pub(super) fn alter_user(&mut self) -> Result<Statement> {
        let (name, options) = (self.name()?, self.user_options()?);
        Ok(Statement::Users(UserStatement::Alter { name, options }))
    }

    pub(super) fn drop_users(&mut self) -> Result<Statement> {
        let (if_exists, names) = (self.words("IF EXISTS"), self.list(Self::name)?);
        Ok(Statement::Users(UserStatement::Drop(Drop { names, if_exists })))
    }

    fn user_options(&mut self) -> Result<UserOptions> {
        let mut options = UserOptions::default();
        self.words("WITH");
        while !self.is_at_end() {
            if ["PASSWORD", "ENCRYPTED PASSWORD", "IDENTIFIED BY"].iter().any(|it| self.words(it)) {
                options.password = Some(self.password()?);
            } else if self.words("SUPERUSER") {
                options.is_superuser = Some(true);
            } else if self.words("NOSUPERUSER") {
                options.is_superuser = Some(false);
            } else if self.words("RATE LIMIT DEFAULT") {
                options.rate_limit = Some(None);
            } else if self.words("RATE LIMIT") {
                options.rate_limit = Some(Some(self.value()?.parse().map_err(|_| {
                    Error::invalid("RATE LIMIT takes a whole number above zero, or DEFAULT")
                })?));
            } else if !self.words("LOGIN") {
                return self.expected("PASSWORD, SUPERUSER, NOSUPERUSER or RATE LIMIT");
            }
        }
        Ok(options)
    }

    fn password(&mut self) -> Result<Password> {
        self.symbol(Token::Eq);
        if let Token::Placeholder(name) = self.peek().clone() {
            self.sql().advance_token();
            return Ok(Password::Parameter(name));
        }
        Ok(if self.words("NULL") { Password::Null } else { Password::Text(self.string()?) })
    }

    pub(super) fn grant(&mut self) -> Result<Statement> {
        let grant = self.rights_and_users(true)?;
        self.refuse(&["WITH GRANT OPTION"], "grant ADMIN")?;
        Ok(Statement::Users(UserStatement::Grant(grant)))
    }

    pub(super) fn revoke(&mut self) -> Result<Statement> {
        if self.words("TOKEN") {
            return self.drop_token();
        }
        Ok(Statement::Users(UserStatement::Revoke(self.rights_and_users(false)?)))
    }

    fn rights_and_users(&mut self, is_grant: bool) -> Result<Grant> {
        let listed = match self.words("ALL PRIVILEGES") || self.words("ALL") {
            true => None,
            false => {
                let rights = self.list(|grammar| grammar.right(is_grant))?;
                Some(rights.into_iter().fold(Rights::default(), Rights::with))
            }
        };
        let over_database = Rights::CREATE.with(Rights::FILES);
        // What may be listed, what ALL means, and the names.
        let (fitting, all, names) = if self.words("ON DATABASE") || self.words("ON SCHEMA") {
            self.name()?;
            (over_database, Rights::CREATE, None)
        } else if self.words("ON ALL TABLES") {
            self.words("IN SCHEMA public");
            (Rights::OVER_TABLES, Rights::OVER_TABLES, None)
        } else if self.words("ON TABLE") || self.words("ON VIEW") || self.words("ON") {
            (Rights::OVER_TABLES, Rights::OVER_TABLES, Some(self.list(Self::table_name)?))
        } else if is_grant && listed.is_none() {
            return self.expected("ON");
        } else {
            (over_database, over_database.with(Rights::OVER_TABLES), None)
        };
        if listed.is_some_and(|listed| !fitting.contains(listed)) {
            return Err(Error::invalid(
                "READ, WRITE and ADMIN take ON and a table or ALL TABLES; CREATE and FILES take no ON",
            ));
        }
        self.expect_words(if is_grant { "TO" } else { "FROM" })?;
        Ok(Grant { rights: listed.unwrap_or(all), names, users: self.list(Self::name)? })
    }

    fn right(&mut self, is_grant: bool) -> Result<Rights> {
        if is_grant && (self.words("CONNECT") || self.words("USAGE")) {
            return Ok(Rights::default());
        }
        self.refuse(&["CONNECT", "USAGE"], "every user may connect, so use DROP USER")?;
        self.refuse(&["TRUNCATE"], "it is part of the right ADMIN")?;
        match RIGHTS.iter().find(|(word, _)| self.words(word)) {
            Some(_) if *self.peek() == Token::LParen => Err(Error::unsupported(
                "a right to some columns",
                "copy them to a table of their own",
            )),
            Some((_, right)) => Ok(*right),
            None => self.expected("READ, WRITE, ADMIN, CREATE, FILES or ALL"),
        }
    }

    pub(super) fn create_token(&mut self) -> Result<Statement> {
        let token = self.token_name()?;
        let expiry = if self.words("EXPIRES IN") {
            Some(Expiry::In(self.string()?))
        } else if self.words("EXPIRES AT") {
            Some(Expiry::At(self.string()?))
        } else {
            None
        };
        Ok(Statement::Users(UserStatement::CreateToken { token, expiry }))
    }

    pub(super) fn drop_token(&mut self) -> Result<Statement> {
        let (if_exists, token) = (self.words("IF EXISTS"), self.token_name()?);
        Ok(Statement::Users(UserStatement::DropToken { token, if_exists }))
    }

    fn token_name(&mut self) -> Result<TokenName> {
        if self.sees("FOR") {
            return self.expected("a name for the token");
        }
        Ok(TokenName { name: self.name()?, user: self.for_user()? })
    }

    fn for_user(&mut self) -> Result<Option<String>> {
        self.words("FOR").then(|| self.name()).transpose()
    }

    pub(super) fn user_listing(&mut self) -> Result<Option<UserListing>> {
        Ok(if self.words("GRANTS") {
            Some(UserListing::Grants(self.for_user()?))
        } else if self.words("TOKENS") {
            Some(UserListing::Tokens(self.for_user()?))
        } else {
            self.words("USERS").then_some(UserListing::Users)
        })
    }
}
