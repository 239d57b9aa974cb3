//! Ways of dividing time into stretches: which lie within which, and where they begin.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use chrono::{DateTime, Datelike, LocalResult, NaiveDate, NaiveDateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;

pub(super) const SECOND_NS: i128 = 1_000_000_000;
pub(super) const HOUR_NS: i128 = 3600 * SECOND_NS;
pub(super) const DAY_NS: i128 = 24 * HOUR_NS;

/// No zone changes its clocks at this many boundaries in a row.
const DETOURS_MAX: usize = 64;

/// Stretches of time, laid end to end on some clock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cells {
    pub step: Step,
    pub clock: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Even {
        length_ns: i128,
        origin_ns: i128,
    },
    /// From January 1970.
    Months(i128),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Clock {
    Fixed {
        offset_ns: i128,
    },
    /// That of a zone whose offset changes.
    Zoned(Arc<str>),
}

impl Clock {
    pub const UTC: Self = Self::Fixed { offset_ns: 0 };

    pub fn of(zone: Option<&Arc<str>>) -> Option<Self> {
        Some(match zone {
            None => Self::UTC,
            Some(name) if matches!(&**name, "UTC" | "Etc/UTC") => Self::UTC,
            Some(name) if name.starts_with(['+', '-']) => {
                Self::Fixed { offset_ns: offset_ns(&name.parse::<Tz>().ok()?, 0)? }
            }
            Some(name) => Self::Zoned(name.clone()),
        })
    }
}

impl Step {
    pub const fn every(length_ns: i128) -> Self {
        Self::Even { length_ns, origin_ns: 0 }
    }

    /// The number of the cell in which a reading of the clock falls.
    fn number(self, reading_ns: i128) -> Option<i128> {
        Some(match self {
            Self::Even { length_ns, origin_ns } => (reading_ns - origin_ns).div_euclid(length_ns),
            Self::Months(count) => {
                let date = moment(reading_ns)?;
                (i128::from(date.year() - 1970) * 12 + i128::from(date.month0())).div_euclid(count)
            }
        })
    }

    /// What the clock reads when a cell begins.
    fn start_ns(self, number: i128) -> Option<i128> {
        match self {
            Self::Even { length_ns, origin_ns } => Some(origin_ns + number * length_ns),
            Self::Months(count) => {
                let (year, month) =
                    ((number * count).div_euclid(12), (number * count).rem_euclid(12));
                let date =
                    NaiveDate::from_ymd_opt((1970 + year).try_into().ok()?, month as u32 + 1, 1)?;
                Some(i128::from(date.and_hms_opt(0, 0, 0)?.and_utc().timestamp()) * SECOND_NS)
            }
        }
    }
}

impl Cells {
    pub fn typical_length_ns(&self) -> i128 {
        match self.step {
            Step::Even { length_ns, .. } => length_ns,
            Step::Months(count) => count * 30 * DAY_NS,
        }
    }

    /// Whether each of these, and the moment that it begins, lies within one of `coarse`.
    pub fn lie_within(&self, coarse: &Self) -> bool {
        let shift_ns = match (&self.clock, &coarse.clock) {
            (Clock::Fixed { offset_ns: ours }, Clock::Fixed { offset_ns: theirs }) => theirs - ours,
            (Clock::Zoned(ours), Clock::Zoned(theirs)) if ours == theirs => {
                if self.typical_length_ns() < DAY_NS && !keeps_hours(ours) {
                    return false;
                }
                0
            }
            // Old offsets have odd seconds.
            (Clock::Fixed { .. }, Clock::Zoned(_)) => {
                return self.lie_within(&Self { step: Step::every(SECOND_NS), clock: Clock::UTC });
            }
            _ => return false,
        };
        match (self.step, coarse.step) {
            (Step::Months(ours), Step::Months(theirs)) => shift_ns == 0 && theirs % ours == 0,
            (Step::Months(_), Step::Even { .. }) => false,
            (Step::Even { length_ns, origin_ns }, theirs) => {
                let (their_length_ns, their_origin_ns) = match theirs {
                    Step::Even { length_ns, origin_ns } => (length_ns, origin_ns),
                    Step::Months(_) => (DAY_NS, 0),
                };
                their_length_ns % length_ns == 0
                    && (their_origin_ns - origin_ns - shift_ns) % length_ns == 0
            }
        }
    }

    /// The nearest instant, at or after the given one or else at or before it, that parts the cells
    /// cleanly: a time is earlier than it just if that time's cell begins earlier. A boundary at
    /// which the clocks are changed may not.
    pub fn boundary_ns(&self, instant_ns: i128, is_upwards: bool) -> Option<i128> {
        let (zone, offset_ns) = match &self.clock {
            Clock::Fixed { offset_ns } => (None, *offset_ns),
            Clock::Zoned(name) => {
                let zone: Tz = name.parse().ok()?;
                (Some(zone), offset_ns(&zone, instant_ns)?)
            }
        };
        let start_of = |number: i128| {
            let reading_ns = self.step.start_ns(number)?;
            let Some(zone) = zone else { return Some(reading_ns - offset_ns) };
            let offsets = |reading_ns| Some(zone.offset_from_local_datetime(&moment(reading_ns)?));
            // The cell before must begin at a time that exists, or its rows are put into this one.
            offsets(self.step.start_ns(number - 1)?)?.earliest()?;
            let LocalResult::Single(offset) = offsets(reading_ns)? else { return None };
            Some(reading_ns - i128::from(offset.fix().local_minus_utc()) * SECOND_NS)
        };
        let own = self.step.number(instant_ns + offset_ns)?;
        let numbers =
            (0..DETOURS_MAX as i128).map(|by| if is_upwards { own + by } else { own - by });
        numbers
            .filter_map(start_of)
            .find(|&start| start == instant_ns || (start > instant_ns) == is_upwards)
    }
}

fn moment(reading_ns: i128) -> Option<NaiveDateTime> {
    Some(
        DateTime::from_timestamp(reading_ns.div_euclid(SECOND_NS).try_into().ok()?, 0)?.naive_utc(),
    )
}

fn offset_ns(zone: &Tz, instant_ns: i128) -> Option<i128> {
    let offset = zone.offset_from_utc_datetime(&moment(instant_ns)?);
    Some(i128::from(offset.fix().local_minus_utc()) * SECOND_NS)
}

/// Whether `date_trunc` leaves every time of the zone in its own hour. Where the clocks jump from
/// 02:45 to 03:45, it takes 03:50 to 04:00.
fn keeps_hours(name: &Arc<str>) -> bool {
    static KNOWN: LazyLock<Mutex<HashMap<Arc<str>, bool>>> = LazyLock::new(Mutex::default);
    let check = || {
        let zone: Tz = name.parse().ok()?;
        let offset = |instant_ns| offset_ns(&zone, instant_ns).unwrap_or_default();
        // From before the first zone until after the last rule. None has jumped twice in a day.
        let days = (-130 * 365..70 * 365).map(|day| day * DAY_NS);
        let mut jumps = days.filter(|&day| offset(day) < offset(day + DAY_NS));
        Some(jumps.all(|day| {
            let (before, mut early, mut late) = (offset(day), day, day + DAY_NS);
            while late - early > SECOND_NS {
                let middle = early + (late - early) / SECOND_NS / 2 * SECOND_NS;
                *if offset(middle) == before { &mut early } else { &mut late } = middle;
            }
            let landing = late + offset(late);
            let hour = landing - landing.rem_euclid(HOUR_NS);
            hour == landing || hour <= late + before
        }))
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known.entry(name.clone()).or_insert_with(|| check().unwrap_or(false))
}
