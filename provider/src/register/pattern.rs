//! Paths and URLs with wildcards.

use datafusion::common::{Result, plan_datafusion_err};
use fulmar_exec::files::Address;
use globset::{Glob, GlobMatcher};

/// A folder, and what the names beneath it must be. A folder that matches stands for all that it
/// holds, and a wildcard never stands for a hidden name.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// The part before the first wildcard, which is the whole if there is none.
    pub(super) base: Address,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    /// `**`: any number of folders.
    AnyDepth,
    Name {
        glob: GlobMatcher,
        takes_hidden: bool,
    },
}

/// How a path beneath the base stands to the pattern. Each implies those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// Something beneath it might match.
    Leads,
    /// It lies in a folder that matches.
    Within,
    Named,
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let whole = Address::parse(text)?;
        let is_literal = match &whole {
            Address::Local(path) => path.exists(),
            Address::Bucket { .. } => false,
            Address::Web(_) => true,
        };
        // Only the text as typed has wildcards: the working folder's name may hold brackets too.
        let Some(wildcard) = text.find(['*', '?', '[', '{']).filter(|_| !is_literal) else {
            return Ok(Self { base: whole, parts: Vec::new() });
        };
        let (base, rest) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let parts = rest.split('/').filter(|part| !matches!(*part, "" | ".")).map(|part| {
            if part == "**" {
                return Ok(Part::AnyDepth);
            }
            let glob =
                Glob::new(part).map_err(|e| plan_datafusion_err!("in {text}: {}", e.kind()))?;
            Ok(Part::Name {
                glob: glob.compile_matcher(),
                takes_hidden: part.starts_with(['.', '_']),
            })
        });
        let base = Address::parse(if base.is_empty() { "." } else { base })?;
        Ok(Self { base, parts: parts.collect::<Result<_>>()? })
    }

    pub(super) fn has_wildcards(&self) -> bool {
        !self.parts.is_empty()
    }

    pub(super) fn with_links_resolved(&self) -> Self {
        Self { base: self.base.with_links_resolved(), parts: self.parts.clone() }
    }

    pub(super) fn matches(&self, address: &Address) -> bool {
        self.fit(address) >= Fit::Within
    }

    pub(super) fn fit(&self, address: &Address) -> Fit {
        let Some(beneath) = address.beneath(&self.base) else { return Fit::No };
        // For each count of parts, whether that many can stand for the names so far.
        let mut reached = vec![false; self.parts.len() + 1];
        reached[0] = true;
        self.skip_any_depths(&mut reached);
        let mut is_within = false;
        for name in beneath.iter().map(|name| name.to_string_lossy()) {
            let is_visible = !is_hidden(&name);
            is_within = (is_within || reached[self.parts.len()]) && is_visible;
            let mut next = vec![false; reached.len()];
            for (count, part) in self.parts.iter().enumerate().filter(|(count, _)| reached[*count])
            {
                match part {
                    Part::AnyDepth => next[count] |= is_visible,
                    Part::Name { glob, takes_hidden } => {
                        next[count + 1] |= (is_visible || *takes_hidden) && glob.is_match(&*name);
                    }
                }
            }
            self.skip_any_depths(&mut next);
            reached = next;
        }
        // A last `**` says no more of a file than its folder's name would.
        match reached[self.parts.len()] {
            true if !matches!(self.parts.last(), Some(Part::AnyDepth)) => Fit::Named,
            true => Fit::Within,
            false if is_within => Fit::Within,
            false if reached.contains(&true) => Fit::Leads,
            false => Fit::No,
        }
    }

    fn skip_any_depths(&self, reached: &mut [bool]) {
        for (count, part) in self.parts.iter().enumerate() {
            reached[count + 1] |= reached[count] && matches!(part, Part::AnyDepth);
        }
    }
}

/// Dot files, and the markers and work folders of Spark and Hive, such as `_SUCCESS` and
/// `_temporary`. `_part.parquet` and `_day=5` are data.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains(['.', '='])
}
