//! What a verification found.

use std::fmt;

use serde_json::json;

/// Of each kind, only this many findings are kept. The rest are counted.
const LISTED_MAX: u64 = 10_000;

/// The outcome of [`crate::Database::verify`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The version whose files were checked. `None` if the log or the newest checkpoint is too
    /// damaged to say which they are.
    pub version: Option<u64>,
    /// How many files the tables have, and their size.
    pub files: u64,
    pub bytes: u64,
    pub missing: u64,
    pub damaged: u64,
    pub orphaned: u64,
    /// Files that no table has yet, and that a running writer may be about to commit.
    pub uncommitted: u64,
    /// In order of kind and path, and at most 10,000 of each kind.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Finding {
    pub kind: FindingKind,
    pub path: String,
    pub table: Option<String>,
    /// What is wrong, and what to do about it.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    Missing,
    /// It fails a check or cannot be read, or it is a registered file that has changed.
    Damaged,
    /// Nothing needs it.
    Orphaned,
}

impl Verification {
    /// Whether nothing is missing or damaged. Orphans do no harm.
    pub fn is_sound(&self) -> bool {
        self.missing == 0 && self.damaged == 0
    }

    /// An object with its fields, and `sound`.
    pub fn to_json(&self) -> String {
        let findings = self.findings.iter().map(|Finding { kind, path, table, detail }| {
            json!({ "kind": kind.to_string(), "path": path, "table": table, "detail": detail })
        });
        let report = json!({
            "sound": self.is_sound(),
            "version": self.version,
            "files": self.files,
            "bytes": self.bytes,
            "missing": self.missing,
            "damaged": self.damaged,
            "orphaned": self.orphaned,
            "uncommitted": self.uncommitted,
            "findings": findings.collect::<Vec<_>>(),
        });
        report.to_string()
    }

    pub(super) fn add(&mut self, finding: Finding) {
        let count = match finding.kind {
            FindingKind::Missing => &mut self.missing,
            FindingKind::Damaged => &mut self.damaged,
            FindingKind::Orphaned => &mut self.orphaned,
        };
        *count += 1;
        if *count <= LISTED_MAX {
            self.findings.push(finding);
        }
    }
}

/// A line for each finding, and then the totals.
impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { kind, path, table, detail } in &self.findings {
            let table = table.as_ref().map(|name| format!(" (table `{name}`)"));
            writeln!(f, "{kind}: {path}{}: {detail}", table.unwrap_or_default())?;
        }
        let Self { files, missing, damaged, orphaned, .. } = *self;
        if let unlisted @ 1.. = missing + damaged + orphaned - self.findings.len() as u64 {
            writeln!(f, "and {unlisted} more")?;
        }
        let Some(version) = self.version else {
            return write!(f, "The database cannot be opened, so its data files were not checked");
        };
        let (plural, size) = (if files == 1 { "" } else { "s" }, bytesize::ByteSize(self.bytes));
        write!(f, "Checked {files} file{plural} ({size}) at version {version}: ")?;
        write!(f, "{missing} missing, {damaged} damaged, {orphaned} orphaned")
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::Damaged => "damaged",
            Self::Orphaned => "orphaned",
        })
    }
}
