//! Functions declared as data, so that each says only what is its own.

mod aggregate;
mod scalar;
mod window;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, DocSection, Documentation, Signature, Volatility};
use datafusion::physical_expr::PhysicalExprRef;

pub(crate) use self::aggregate::{Aggregate, Fold, Start};
pub(crate) use self::scalar::Scalar;
pub(crate) use self::window::Window;
use crate::arguments::{or_as_given, without_dictionary};

pub(crate) struct About {
    /// How it is called, which begins with its name.
    pub usage: &'static str,
    /// Shown by `SHOW FUNCTIONS`, and to a caller whose arguments do not suit it.
    pub meaning: &'static str,
    /// The types to which arguments are cast, or `None` if they do not suit it. None that it is
    /// given is a dictionary.
    pub coerce: fn(&[DataType]) -> Option<Vec<DataType>>,
}

impl About {
    pub fn name(&self) -> &'static str {
        self.usage.split_once('(').map_or(self.usage, |(name, _)| name)
    }

    fn coerced(&self, types: &[DataType]) -> Option<Vec<DataType>> {
        (self.coerce)(&Vec::from_iter(types.iter().map(without_dictionary).cloned()))
    }

    fn checked(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.coerced(types).ok_or_else(|| {
            let given = Vec::from_iter(types.iter().map(DataType::to_string)).join(", ");
            let (name, Self { usage, meaning, .. }) = (self.name(), self);
            plan_datafusion_err!("`{name}` cannot take ({given}); write {usage}. {meaning}")
        })
    }
}

/// A declaration, with what DataFusion wants to borrow from it.
struct Declared<T: 'static> {
    function: &'static T,
    about: &'static About,
    signature: Signature,
    documentation: Documentation,
}

impl<T> Declared<T> {
    fn new(function: &'static T, about: &'static About) -> Self {
        let section = DocSection { include: true, label: "Event data", description: None };
        let documentation = Documentation::builder(section, about.meaning, about.usage).build();
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { function, about, signature, documentation }
    }

    fn coerce(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        or_as_given(self.about.coerced(types).ok_or_else(String::new), types)
    }
}

impl<T> fmt::Debug for Declared<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.about.name())
    }
}

impl<T> PartialEq for Declared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.about.usage == other.about.usage
    }
}

impl<T> Eq for Declared<T> {}

impl<T> Hash for Declared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.about.usage.hash(hasher);
    }
}

/// A call of an aggregate or a window function, before it has rows.
pub(crate) struct Call<'a> {
    pub name: &'static str,
    pub types: Vec<DataType>,
    exprs: &'a [PhysicalExprRef],
}

impl Call<'_> {
    /// `what` names the argument in an error.
    pub fn constant(&self, index: usize, what: &str) -> Result<ScalarValue> {
        match self.exprs[index].evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty()))) {
            Ok(ColumnarValue::Scalar(value)) if !value.is_null() => Ok(value),
            _ => plan_err!("the {what} of `{}` must be a constant, and not null", self.name),
        }
    }
}

pub(crate) fn as_boolean(of: &DataType) -> Option<DataType> {
    matches!(of, DataType::Boolean | DataType::Null).then_some(DataType::Boolean)
}

pub(crate) fn as_double(of: &DataType) -> Option<DataType> {
    (of.is_numeric() || of.is_null()).then_some(DataType::Float64)
}
