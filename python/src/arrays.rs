//! Python values as an Arrow array. The common types are converted here; pyarrow knows the rest.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray,
    NullArray, StringBuilder, StructArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use fulmar_formats::mixed;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

use crate::error::{invalid, raise};
use crate::{import, params};

/// These stop a list that holds itself.
const DEPTH_MAX: usize = 32;
const ITEMS_MAX: usize = 1 << 26;
const FIELDS_MAX: usize = 1000;
/// An Arrow union has at most 128 members.
pub(crate) const KINDS_MAX: usize = 100;
/// A float holds every integer up to this.
const EXACT_INTEGER_MAX: u64 = 1 << 53;
/// What `date.toordinal` gives for 1970-01-01.
const EPOCH_ORDINAL: i32 = 719_163;

type Values<'a, 'py> = &'a [Bound<'py, PyAny>];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Boolean,
    Integer,
    Float,
    Text,
    Bytes,
    Date,
    LocalTime,
    Instant,
    List,
    Struct,
    /// By its exponent.
    Decimal(Option<i64>),
    /// By the address of its class, and whether it has a time zone.
    Other(usize, bool),
}

/// Where some values stand.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// Whether each keeps its own type, for a table to convert.
    may_mix: bool,
}

impl Place {
    fn within(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

/// Objects of the module `datetime`.
struct Times {
    date: Py<PyAny>,
    datetime: Py<PyAny>,
    local_epoch: Py<PyAny>,
    epoch: Py<PyAny>,
    microsecond: Py<PyAny>,
}

fn times(py: Python<'_>) -> PyResult<&Times> {
    static TIMES: PyOnceLock<Times> = PyOnceLock::new();
    TIMES.get_or_try_init(py, || {
        let module = py.import("datetime")?;
        let (datetime, utc) =
            (module.getattr("datetime")?, module.getattr("timezone")?.getattr("utc")?);
        Ok(Times {
            date: module.getattr("date")?.unbind(),
            local_epoch: datetime.call1((1970, 1, 1))?.unbind(),
            epoch: datetime.call1((1970, 1, 1, 0, 0, 0, 0, utc))?.unbind(),
            microsecond: module.getattr("timedelta")?.call1((0, 0, 1))?.unbind(),
            datetime: datetime.unbind(),
        })
    })
}

fn kind_of(value: &Bound<'_, PyAny>) -> PyResult<Kind> {
    let py = value.py();
    Ok(if value.is_instance_of::<PyString>() {
        Kind::Text
    } else if value.is_instance_of::<PyBool>() {
        Kind::Boolean
    } else if value.is_instance_of::<PyInt>() {
        Kind::Integer
    } else if value.is_instance_of::<PyFloat>() {
        Kind::Float
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        Kind::List
    } else if value.is_instance_of::<PyDict>() {
        Kind::Struct
    } else if value.is_instance_of::<PyBytes>() {
        Kind::Bytes
    } else if value.get_type().is(&times(py)?.datetime) {
        // Subclasses are left to pyarrow, since that of pandas has nanoseconds.
        let offset = value.call_method0(intern!(py, "utcoffset"))?;
        if offset.is_none() { Kind::LocalTime } else { Kind::Instant }
    } else if value.get_type().is(&times(py)?.date) {
        Kind::Date
    } else {
        rare_kind_of(value)?
    })
}

fn rare_kind_of(value: &Bound<'_, PyAny>) -> PyResult<Kind> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static TIME: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    if value.is_instance(DECIMAL.import(py, "decimal", "Decimal")?.as_any())? {
        let parts = value.call_method0(intern!(py, "as_tuple"))?;
        return Ok(Kind::Decimal(parts.getattr(intern!(py, "exponent"))?.extract::<i64>().ok()));
    }
    let is_time = value.is_instance(TIME.import(py, "datetime", "time")?.as_any())?;
    let is_zoned = (is_time || value.is_instance(times(py)?.datetime.bind(py))?)
        && !value.getattr(intern!(py, "tzinfo"))?.is_none();
    if is_time && is_zoned {
        return Err(invalid("a time of day cannot keep its time zone, so use a datetime"));
    }
    Ok(Kind::Other(value.get_type().as_ptr() as usize, is_zoned))
}

/// The values must be of one kind, or `None`. Integers may stand among floats.
pub(crate) fn array<'py>(py: Python<'py>, values: Values<'_, 'py>) -> PyResult<ArrayRef> {
    nested_array(py, values, Place { depth: 0, may_mix: false })
}

/// For a table, which converts each value from its own type. So none depends on its neighbours.
pub(crate) fn column<'py>(py: Python<'py>, values: Values<'_, 'py>) -> PyResult<ArrayRef> {
    nested_array(py, values, Place { depth: 0, may_mix: true })
}

fn nested_array<'py>(py: Python<'py>, values: Values<'_, 'py>, place: Place) -> PyResult<ArrayRef> {
    let mut kind = None;
    for value in values.iter().filter(|value| !value.is_none()) {
        kind = Some(match (kind, kind_of(value)?) {
            // In a union even by themselves, decimals give a new column room for more digits.
            (_, Kind::Decimal(_)) if place.may_mix => return kind_by_kind(py, values, place),
            (None, next) => next,
            (Some(known), next) if known == next => known,
            _ if place.may_mix => return kind_by_kind(py, values, place),
            (Some(Kind::Integer | Kind::Float), Kind::Integer | Kind::Float) => Kind::Float,
            (Some(rare @ (Kind::Decimal(_) | Kind::Other(..))), _)
            | (_, rare @ (Kind::Decimal(_) | Kind::Other(..))) => rare,
            _ => return Err(invalid("its values are of several types")),
        });
    }
    of_kind(py, values, kind, place)
}

fn kind_by_kind<'py>(py: Python<'py>, values: Values<'_, 'py>, place: Place) -> PyResult<ArrayRef> {
    let mut groups = Vec::<(Option<Kind>, Vec<Bound<'py, PyAny>>)>::new();
    let mut places = Vec::with_capacity(values.len());
    for value in values {
        let kind = (!value.is_none()).then(|| kind_of(value)).transpose()?;
        let at = groups.iter().position(|(known, _)| *known == kind).unwrap_or(groups.len());
        if at == KINDS_MAX {
            return Err(invalid(format!("its values are of more than {KINDS_MAX} types")));
        } else if at == groups.len() {
            groups.push((kind, Vec::new()));
        }
        places.push(Some((at, groups[at].1.len())));
        groups[at].1.push(value.clone());
    }
    let members = groups.iter().map(|(kind, values)| of_kind(py, values, *kind, place));
    mixed(members.collect::<PyResult<_>>()?, places).map_err(raise)
}

fn of_kind<'py>(
    py: Python<'py>,
    values: Values<'_, 'py>,
    kind: Option<Kind>,
    place: Place,
) -> PyResult<ArrayRef> {
    let since = |epoch: &Py<PyAny>| -> PyResult<TimestampMicrosecondArray> {
        let microsecond = &times(py)?.microsecond;
        each(values, |value| value.sub(epoch)?.floor_div(microsecond)?.extract::<i64>())
    };
    Ok(match kind {
        None => Arc::new(NullArray::new(values.len())),
        Some(Kind::Boolean) => Arc::new(each::<_, BooleanArray>(values, |it| it.is_truthy())?),
        Some(Kind::Integer) => integers(values)?,
        Some(Kind::Float) => Arc::new(each::<_, Float64Array>(values, float)?),
        Some(Kind::Text) => {
            let mut texts = StringBuilder::with_capacity(values.len(), 16 * values.len());
            for value in values {
                texts.append_option(
                    value.cast::<PyString>().ok().map(|it| it.to_str()).transpose()?,
                );
            }
            Arc::new(texts.finish())
        }
        Some(Kind::Bytes) => {
            let mut bytes = BinaryBuilder::new();
            bytes.extend(values.iter().map(|it| it.cast::<PyBytes>().ok().map(|it| it.as_bytes())));
            Arc::new(bytes.finish())
        }
        Some(Kind::Date) => Arc::new(each::<_, Date32Array>(values, |date| {
            Ok(date.call_method0(intern!(py, "toordinal"))?.extract::<i32>()? - EPOCH_ORDINAL)
        })?),
        Some(Kind::LocalTime) => Arc::new(since(&times(py)?.local_epoch)?),
        Some(Kind::Instant) => Arc::new(since(&times(py)?.epoch)?.with_timezone("UTC")),
        Some(Kind::List | Kind::Struct) if place.depth >= DEPTH_MAX => {
            return Err(invalid(format!("it is nested more than {DEPTH_MAX} levels deep")));
        }
        Some(Kind::List) => lists(py, values, place)?,
        Some(Kind::Struct) => structs(py, values, place)?,
        Some(Kind::Decimal(_) | Kind::Other(..)) => import::array(
            &py.import("pyarrow")?.call_method1("array", (PyList::new(py, values)?,))?,
        )?,
    })
}

fn each<'py, T, A: FromIterator<Option<T>>>(
    values: Values<'_, 'py>,
    read: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<A> {
    let read = values.iter().map(|value| (!value.is_none()).then(|| read(value)).transpose());
    Ok(read.collect::<PyResult<Vec<_>>>()?.into_iter().collect())
}

fn integers(values: Values<'_, '_>) -> PyResult<ArrayRef> {
    if let Ok(signed) = each::<_, Int64Array>(values, |value| value.extract::<i64>()) {
        return Ok(Arc::new(signed));
    }
    match (each::<_, UInt64Array>(values, |value| value.extract::<u64>()), values) {
        (Ok(unsigned), _) => Ok(Arc::new(unsigned)),
        (Err(_), [only]) => params::integer(only)?.to_array().map_err(raise),
        (Err(_), _) => Err(invalid("its integers do not fit 64 bits")),
    }
}

fn float(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    if let Ok(float) = value.cast::<PyFloat>() {
        return Ok(float.value());
    }
    match value.extract::<i64>() {
        Ok(integer) if integer.unsigned_abs() <= EXACT_INTEGER_MAX => Ok(integer as f64),
        _ => Err(invalid("it mixes floats with integers that no float holds")),
    }
}

fn nulls(values: Values<'_, '_>) -> Option<NullBuffer> {
    let nulls: NullBuffer = values.iter().map(|value| !value.is_none()).collect();
    (nulls.null_count() > 0).then_some(nulls)
}

fn lists<'py>(py: Python<'py>, values: Values<'_, 'py>, place: Place) -> PyResult<ArrayRef> {
    let (mut items, mut offsets) = (Vec::new(), vec![0]);
    for value in values {
        if let Ok(list) = value.cast::<PyList>() {
            items.extend(list.iter());
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            items.extend(tuple.iter());
        }
        if items.len() > ITEMS_MAX {
            return Err(invalid(format!("it has more than {ITEMS_MAX} items")));
        }
        offsets.push(items.len() as i32);
    }
    let items = nested_array(py, &items, place.within())?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let lists = ListArray::try_new(field, OffsetBuffer::new(offsets.into()), items, nulls(values));
    Ok(Arc::new(lists.map_err(raise)?))
}

fn structs<'py>(py: Python<'py>, values: Values<'_, 'py>, place: Place) -> PyResult<ArrayRef> {
    let (names, dicts) = (PyDict::new(py), || values.iter().map(|it| it.cast::<PyDict>().ok()));
    for dict in dicts().flatten() {
        names.update(dict.as_mapping())?;
        if names.len() > FIELDS_MAX {
            return Err(invalid(format!("it has more than {FIELDS_MAX} keys")));
        }
    }
    let (mut fields, mut children) = (Vec::new(), Vec::new());
    for name in names.keys() {
        let mut members = Vec::with_capacity(values.len());
        for dict in dicts() {
            let member = dict.map(|dict| dict.get_item(&name)).transpose()?.flatten();
            members.push(member.unwrap_or_else(|| py.None().into_bound(py)));
        }
        let child = nested_array(py, &members, place.within())?;
        let name = name.extract::<String>().map_err(|_| invalid("its keys are not all text"))?;
        fields.push(Field::new(name, child.data_type().clone(), true));
        children.push(child);
    }
    let structs =
        StructArray::try_new_with_length(fields.into(), children, nulls(values), values.len());
    Ok(Arc::new(structs.map_err(raise)?))
}
