//! Sketches: small summaries of many values, which can be stored and merged.
//!
//! In SQL, one is bytes in the format of Apache DataSketches, and null if it has seen no value.

mod accumulators;
mod aggregates;
mod hll;
mod items;
mod kll;
mod readers;
mod theta;
mod topk;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::AggregateUDF;

pub(crate) use aggregates::aggregates;
pub(crate) use readers::functions;

use self::aggregates::Role;
use crate::arguments::without_dictionary;

/// A sketch stands for at most this many values, so that no sum of two counts overflows.
const VALUES_MAX: u64 = 1 << 60;

trait Sketch: Send + Sync + Sized + 'static {
    const KIND: SketchKind;

    type Item: ?Sized;

    /// Visits each value that counts, with its row.
    fn for_each(values: &ArrayRef, visit: impl FnMut(usize, &Self::Item)) -> Result<()>;

    fn new(bits: u8, first: &Self::Item) -> Self;

    fn add(&mut self, item: &Self::Item);

    /// The other has at least as many bits.
    fn absorb(&mut self, other: &Self) -> Result<()>;

    /// The bytes may be anything. An error says what is wrong with them.
    fn parse(bytes: &[u8]) -> Result<Self, String>;

    fn to_bytes(&self) -> Vec<u8>;

    /// It has room for two to this power of whatever it keeps.
    fn bits(&self) -> u8;

    fn heap_bytes(&self) -> usize;

    fn read(bytes: &[u8]) -> Result<Self> {
        Self::checked(bytes).map_err(|problem| {
            let name = Self::KIND.name();
            exec_datafusion_err!("{problem}; make one with {name}_sketch")
        })
    }

    fn checked(bytes: &[u8]) -> Result<Self, String> {
        let (name, family) = (Self::KIND.name(), bytes.get(2).copied());
        let problem = match SketchKind::ALL.into_iter().find(|it| Some(it.family()) == family) {
            Some(other) if other != Self::KIND => format!("it is marked as {}", other.name()),
            None => "it has no sketch's header".to_owned(),
            Some(_) => match Self::parse(bytes) {
                Ok(sketch) if Self::KIND.sizes().contains(&sketch.bits()) => return Ok(sketch),
                Ok(sketch) => format!("its size of {} is past the limits", sketch.bits()),
                Err(problem) => problem,
            },
        };
        Err(format!("the value is not a sound {name} sketch ({problem})"))
    }

    /// The result has the smaller of the two sizes, in whichever order they come.
    fn merge(&mut self, mut other: Self) -> Result<()> {
        if other.bits() < self.bits() {
            std::mem::swap(self, &mut other);
        }
        self.absorb(&other)
    }

    /// `None` if there are none.
    fn union<'a>(all: impl IntoIterator<Item = &'a [u8]>) -> Result<Option<Self>> {
        let mut all = all.into_iter().map(Self::read);
        let Some(mut union) = all.next().transpose()? else { return Ok(None) };
        all.try_for_each(|next| union.merge(next?))?;
        Ok(Some(union))
    }
}

/// Evaluates `$body` with `$sketch` as the kind's type.
macro_rules! with_sketch {
    ($kind:expr, $sketch:ident => $body:expr) => {{
        use $crate::sketches::{SketchKind, hll, kll, theta, topk};
        macro_rules! run {
            ($type:ty) => {{
                type $sketch = $type;
                $body
            }};
        }
        match $kind {
            SketchKind::Hll => run!(hll::Hll),
            SketchKind::Theta => run!(theta::Theta),
            SketchKind::Kll => run!(kll::Kll),
            SketchKind::TopK => run!(topk::TopK),
        }
    }};
}
use with_sketch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SketchKind {
    Hll,
    Theta,
    Kll,
    TopK,
}

impl SketchKind {
    const ALL: [Self; 4] = [Self::Hll, Self::Theta, Self::Kll, Self::TopK];

    /// How the names of its functions start.
    fn name(self) -> &'static str {
        ["hll", "theta", "kll", "topk"][self as usize]
    }

    /// The third byte of the format.
    fn family(self) -> u8 {
        [7, 3, 15, 10][self as usize]
    }

    fn sizes(self) -> RangeInclusive<u8> {
        [4..=18, 5..=18, 3..=15, 3..=16][self as usize].clone()
    }

    fn default_bits(self) -> u8 {
        [14, 14, 8, 10][self as usize]
    }

    /// The aggregate that makes one sketch of many.
    pub fn merge_function(self) -> Arc<AggregateUDF> {
        Role::Merge.function(self)
    }

    /// The first of these bytes that are not such a sketch: their row, and what is wrong.
    pub fn first_unsound(self, values: &dyn Array) -> Result<Option<(usize, String)>> {
        let problem = |bytes| with_sketch!(self, S => S::checked(bytes).err());
        let sketches = as_sketches(values)?;
        Ok(sketches.iter().enumerate().find_map(|(row, bytes)| Some((row, problem(bytes?)?))))
    }

    /// The bytes of these sketches' union, or `None` if there are none.
    pub fn union(self, all: &[&[u8]]) -> Result<Option<Vec<u8>>> {
        with_sketch!(self, S => Ok(S::union(all.iter().copied())?.map(|it| it.to_bytes())))
    }
}

/// One batch of sketches can hold more than 32-bit offsets reach.
const SKETCH_TYPE: DataType = DataType::LargeBinary;

fn as_sketches(values: &dyn Array) -> Result<LargeBinaryArray> {
    Ok(cast(values, &SKETCH_TYPE)?.as_binary().clone())
}

/// The type to which an argument that should be a sketch is coerced.
fn sketch_argument(kind: SketchKind, given: &DataType) -> Result<DataType, String> {
    match without_dictionary(given) {
        DataType::Null => Ok(SKETCH_TYPE),
        bytes if bytes.is_binary() => Ok(bytes.clone()),
        other => Err(format!("takes a BYTEA, not {other}; make one with {}_sketch", kind.name())),
    }
}

fn check_count(values: u64) -> Result<()> {
    match values <= VALUES_MAX {
        true => Ok(()),
        false => exec_err!("a sketch cannot stand for more than 2^60 values; merge fewer"),
    }
}

fn problem(error: datasketches::error::Error) -> String {
    error.message().to_owned()
}

fn failure(error: datasketches::error::Error) -> DataFusionError {
    exec_datafusion_err!("a sketch is damaged ({}); make it again", error.message())
}
