//! Roughly the bytes that each kind of function adds. Where a quick upper bound fits, it is enough.

use datafusion::common::Result;
use datafusion::functions::regex::compile_regex;
use regex::{Match, Regex};

use super::call::Call;
use super::{effort, fits};
use crate::supervision;

/// However wide a column is, a batch of it may gain this much: 128 bytes for each row.
const AFFIX_BYTES: f64 = (1 << 20) as f64;

pub(super) fn series(call: &Call) -> Result<f64> {
    let items = match call.arguments.len() {
        1 => call.total(0)?,
        count => {
            let steps = call.each_row(if count > 2 { call.numbers(2)? } else { vec![1.0] });
            let ends = call.each_row(call.numbers(0)?).zip(call.each_row(call.numbers(1)?));
            let lengths = ends.zip(steps).map(|((start, end), step)| (end - start) / step);
            // The function itself refuses a step of zero.
            lengths.filter(|length| length.is_finite() && *length > 0.0).sum()
        }
    };
    Ok(8.0 * items)
}

/// The whole result counts, or each link of `x || x || …` would add as much again.
pub(super) fn joined(call: &Call) -> Result<f64> {
    let (total, largest) =
        call.each_bytes().fold((0.0, 0.0), |(total, most), bytes| (total + bytes, bytes.max(most)));
    // A constant is large only once it has been copied into each row.
    let is_column = |at: usize| call.rows == 1 || call.is_column(at);
    let is_affixed = total > AFFIX_BYTES
        && total - largest <= AFFIX_BYTES
        && call.each_bytes().position(|bytes| bytes == largest).is_some_and(is_column);
    Ok(if is_affixed { total - largest } else { total })
}

pub(super) fn joined_with_separator(call: &Call) -> Result<f64> {
    Ok(joined(call)? + call.bytes(0) * call.arguments.len().saturating_sub(3) as f64)
}

/// Each item gets a separator, and may be replaced by the text for NULL.
pub(super) fn separated(call: &Call) -> Result<f64> {
    let items = call.item_counts(0)?;
    Ok(call.products(items.clone(), call.lengths(1)?) + call.products(items, call.lengths(2)?))
}

pub(super) fn replaced_items(call: &Call) -> Result<f64> {
    let (old, new) = (call.each_row(call.item_bytes(1)?), call.each_row(call.item_bytes(2)?));
    let gains = old.zip(new).map(|(old, new)| new - old).collect();
    Ok(call.products(call.item_counts(0)?, gains))
}

pub(super) fn replaced(call: &Call) -> Result<f64> {
    let (old, new) = (call.each_row(call.lengths(1)?), call.each_row(call.lengths(2)?));
    let gains: Vec<_> = old.zip(new).map(|(old, new)| new - old).collect();
    let at_most = call.products(call.lengths(0)?, gains.clone());
    if fits(at_most) {
        return Ok(at_most);
    }
    let (texts, sought) = (call.texts(0)?, call.texts(1)?);
    let pairs = texts.iter().cycle().zip(sought.iter().cycle()).take(call.rows);
    let found = pairs.map(|pair| match pair {
        (Some(text), Some(sought)) => text.matches(sought).count() as f64,
        _ => 0.0,
    });
    Ok(call.products(found.collect(), gains))
}

/// Each match gets the replacement, and the references in that may each copy the whole text.
pub(super) fn replaced_by_pattern(call: &Call) -> Result<f64> {
    let lengths = call.lengths(0)?;
    let copied = call.products(lengths.clone(), more_than_one(call, 2, &['\\', '$'])?);
    let is_global = call.texts(3)?.iter().flatten().any(|flags| flags.contains('g'));
    let matches =
        if is_global { lengths.iter().map(|bytes| bytes + 1.0).collect() } else { vec![1.0] };
    let at_most = copied + call.products(matches, call.lengths(2)?);
    if fits(at_most) {
        if is_global {
            rehearse(call, 3)?;
        }
        return Ok(at_most);
    }
    let most = if is_global { usize::MAX } else { 1 };
    let matches = measured(call, 3, |pattern, text| matches_in(pattern, text).take(most).count())?;
    let matched = measured(call, 3, |pattern, text| {
        matches_in(pattern, text).take(most).map(|found| found.len()).sum()
    })?;
    let copied = call.products(matched, more_than_one(call, 2, &['\\', '$'])?);
    Ok(copied + call.products(matches, call.lengths(2)?))
}

/// Groups within groups each copy what they match.
pub(super) fn captured(call: &Call) -> Result<f64> {
    let at_most = call.products(call.lengths(0)?, more_than_one(call, 1, &['('])?);
    if fits(at_most) {
        return Ok(at_most);
    }
    let bytes = measured(call, 2, |pattern, text| {
        let groups = pattern.captures(text);
        groups.map_or(0, |all| all.iter().skip(1).flatten().map(|group| group.len()).sum())
    });
    Ok(bytes?.iter().sum())
}

/// Finds all the matches beforehand where that could take long, since this can be stopped between
/// two of them, and the function itself cannot.
pub(super) fn rehearse(call: &Call, flags_at: usize) -> Result<()> {
    if effort::may_reread_much(call)? {
        measured(call, flags_at, |pattern, text| matches_in(pattern, text).count())?;
    }
    Ok(())
}

/// They end early if the statement is to stop.
fn matches_in<'a>(pattern: &'a Regex, text: &'a str) -> impl Iterator<Item = Match<'a>> {
    pattern.find_iter(text).take_while(|_| supervision::check().is_ok())
}

/// How many of these signs each text has, after its first.
fn more_than_one(call: &Call, at: usize, signs: &[char]) -> Result<Vec<f64>> {
    let count = |text: Option<&str>| text.map_or(0, |text| text.matches(signs).skip(1).count());
    Ok(call.texts(at)?.iter().map(|text| count(text) as f64).collect())
}

/// Something about each row's text and pattern, which are the first two arguments.
fn measured(
    call: &Call,
    flags_at: usize,
    measure: impl Fn(&Regex, &str) -> usize,
) -> Result<Vec<f64>> {
    let (texts, patterns, flags) = (call.texts(0)?, call.texts(1)?, call.texts(flags_at)?);
    let rows = texts.iter().cycle().zip(patterns.iter().cycle()).zip(flags.iter().cycle());
    let (mut amounts, mut last) = (vec![0.0; call.rows], None);
    for (amount, ((text, pattern), flags)) in amounts.iter_mut().zip(rows) {
        let (Some(text), Some(pattern)) = (text, pattern) else { continue };
        let compiled = match last.take() {
            Some((source, compiled)) if source == (pattern, flags) => compiled,
            _ => compile_regex(pattern, Some(&flags.unwrap_or_default().replace('g', "")))?,
        };
        *amount = measure(&compiled, text) as f64;
        supervision::check()?;
        last = Some(((pattern, flags), compiled));
    }
    Ok(amounts)
}
