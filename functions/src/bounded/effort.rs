//! Calls that can take long although they make little: those that match patterns or compare texts.
//!
//! The steps that each row could take at worst are counted first. A batch with many is done away
//! from other statements, a few rows at a time, and its statement can be stopped between those. One
//! row cannot be interrupted, so it has a limit.

use std::collections::HashMap;

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::concat;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::call::{Call, PerRow};
use crate::supervision;

/// A step takes from a nanosecond to ten, though most patterns skip nearly all of theirs.
const QUICK_STEPS: f64 = (1 << 23) as f64;
const SLICE_STEPS: f64 = (1 << 25) as f64;
const ROW_STEPS_MAX: f64 = 1e9;

/// What compiling a pattern takes for each of its states.
const COMPILING_STEPS: f64 = 500.0;

const PATTERN_KIB_MAX: usize = 64;

/// Each search for the next match may read the rest of the text. That is rare, so it counts for
/// only this share of its worst case.
const REREAD_SHARE: f64 = 1e-3;

/// The most steps of each row. Empty for a function that takes no longer than its result is large.
pub(super) type Effort = fn(&Call) -> Result<PerRow>;

/// `levenshtein` takes a step for each pair of characters.
pub(super) fn compared(call: &Call) -> Result<PerRow> {
    let pairs = call.each_row(call.lengths(0)?).zip(call.each_row(call.lengths(1)?));
    let steps: PerRow = pairs.map(|(one, other)| one * other).collect();
    if steps.iter().any(|&steps| steps > ROW_STEPS_MAX) {
        return exec_err!(
            "`levenshtein` would compare more than {ROW_STEPS_MAX} pairs of bytes; shorten the texts"
        );
    }
    Ok(steps)
}

/// For a text and a pattern of `LIKE`.
pub(super) fn like(call: &Call) -> Result<PerRow> {
    matching(call, usize::MAX, |pattern, _| Size {
        states: pattern.len() as f64,
        ranges: if pattern.contains(['%', '_']) { pattern.len() as f64 } else { 0.0 },
    })
}

/// For a text and a regular expression, whose flags are the argument at `flags_at`.
pub(super) fn searched(call: &Call, flags_at: usize) -> Result<PerRow> {
    matching(call, flags_at, |pattern, flags| {
        let flags = flags.replace('g', "");
        let flags = if flags.is_empty() { flags } else { format!("(?{flags})") };
        // The function itself reports a pattern that is malformed.
        regex_syntax::parse(&(flags + pattern)).map_or(Size::default(), |parsed| Size::of(&parsed))
    })
}

/// As [`searched`], for a function that goes on to the matches after the first.
pub(super) fn searched_through(call: &Call, flags_at: usize) -> Result<PerRow> {
    let rows = searched(call, flags_at)?.into_iter().zip(call.each_row(call.lengths(0)?));
    Ok(rows.map(|(steps, bytes)| steps + bytes * bytes * REREAD_SHARE).collect())
}

/// Whether searching these texts for all their matches could be far more than a slice of work.
pub(super) fn may_reread_much(call: &Call) -> Result<bool> {
    Ok(call.products(call.lengths(0)?, call.lengths(0)?) * REREAD_SHARE > QUICK_STEPS)
}

/// Of a pattern, once its repetitions are written out.
#[derive(Clone, Copy, Default)]
struct Size {
    /// A search may be in all of them at once.
    states: f64,
    /// A class such as `\w` is one state, but has hundreds of ranges to compile.
    ranges: f64,
}

impl Size {
    /// The parser has bounded the depth.
    fn of(pattern: &Hir) -> Self {
        let parts = pattern.kind().subs().iter().map(Self::of);
        let Self { states, ranges } = parts.fold(Self::default(), |sum, part| Self {
            states: sum.states + part.states,
            ranges: sum.ranges + part.ranges,
        });
        let (states, ranges) = match pattern.kind() {
            HirKind::Literal(text) => (text.0.len() as f64, text.0.len() as f64),
            HirKind::Class(Class::Unicode(class)) => (1.0, class.ranges().len() as f64),
            HirKind::Repetition(repeat) => {
                let times = f64::from(repeat.max.unwrap_or(repeat.min).max(1));
                (states * times, ranges * times)
            }
            _ => (states + 1.0, ranges + 1.0),
        };
        Self { states, ranges }
    }
}

fn matching(call: &Call, flags_at: usize, size_of: fn(&str, &str) -> Size) -> Result<PerRow> {
    let (patterns, flags) = (call.texts(1)?, call.texts(flags_at)?);
    let (mut sizes, mut each) = (HashMap::new(), Vec::new());
    let rows = patterns.len().max(flags.len());
    for (pattern, flags) in patterns.iter().cycle().zip(flags.iter().cycle()).take(rows) {
        let (pattern, flags) = (pattern.unwrap_or_default(), flags.unwrap_or_default());
        if pattern.len() + flags.len() > PATTERN_KIB_MAX << 10 {
            return exec_err!("a pattern has more than {PATTERN_KIB_MAX} KiB; shorten it");
        }
        supervision::check()?;
        each.push(*sizes.entry((pattern, flags)).or_insert_with(|| size_of(pattern, flags)));
    }
    // A constant is compiled once, for all the rows.
    let compiling = COMPILING_STEPS / if rows == 1 { call.rows as f64 } else { 1.0 };
    let rows = each.iter().cycle().zip(call.each_row(call.lengths(0)?));
    let steps = rows.map(|(size, bytes)| match size.states * bytes {
        steps if steps <= ROW_STEPS_MAX => Ok(steps + size.ranges * compiling),
        _ => exec_err!(
            "matching a pattern of {} states against {bytes} bytes could take more than \
             {ROW_STEPS_MAX} steps; shorten the text, or the pattern and its repetitions",
            size.states
        ),
    });
    steps.collect()
}

/// Makes a call whose rows take `effort`. `prepare` sees it whole, and `invoke` perhaps in slices.
pub(super) fn pace(
    args: ScalarFunctionArgs,
    effort: Effort,
    prepare: impl FnOnce(&Call) -> Result<()>,
    invoke: impl Fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
) -> Result<ColumnarValue> {
    let call = Call::of(&args);
    if call.rows == 0 {
        return invoke(args);
    }
    let steps = effort(&call)?;
    if steps.iter().sum::<f64>() <= QUICK_STEPS {
        prepare(&call)?;
        return invoke(args);
    }
    supervision::aside(|| {
        prepare(&Call::of(&args))?;
        if steps.len() == 1 { invoke(args) } else { in_slices(&args, &steps, invoke) }
    })
}

fn in_slices(
    args: &ScalarFunctionArgs,
    steps: &[f64],
    invoke: impl Fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
) -> Result<ColumnarValue> {
    let (mut results, mut start) = (Vec::new(), 0);
    while start < steps.len() {
        supervision::check()?;
        let mut sum = 0.0_f64;
        let fitting = steps[start..].iter().take_while(|&steps| {
            sum += steps;
            sum <= SLICE_STEPS
        });
        let rows = fitting.count().max(1);
        let sliced = args.args.iter().map(|argument| match argument {
            ColumnarValue::Array(values) => values.slice(start, rows).into(),
            constant => constant.clone(),
        });
        let slice =
            ScalarFunctionArgs { args: sliced.collect(), number_rows: rows, ..args.clone() };
        results.push(invoke(slice)?.into_array(rows)?);
        start += rows;
    }
    let results: Vec<&dyn Array> = results.iter().map(AsRef::as_ref).collect();
    Ok(concat(&results)?.into())
}
