//! Python values as a statement's parameters.

use std::collections::HashMap;

use fulmar::{ParamValues, ScalarValue};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyMapping, PySequence, PyString};

use crate::arrays;
use crate::error::{catching_panics, invalid, raise};

pub(crate) fn or_none(params: Option<&Bound<'_, PyAny>>) -> PyResult<ParamValues> {
    catching_panics(|| params.map_or(Ok(ParamValues::List(Vec::new())), values))
}

fn values(params: &Bound<'_, PyAny>) -> PyResult<ParamValues> {
    let is_text = params.is_instance_of::<PyString>() || params.is_instance_of::<PyBytes>();
    if !is_text && params.cast::<PySequence>().is_ok() {
        let values = params.try_iter()?.map(|value| scalar(&value?));
        return Ok(values.collect::<PyResult<Vec<_>>>()?.into());
    }
    let Ok(mapping) = params.cast::<PyMapping>() else {
        return Err(PyTypeError::new_err("params must be a list, a tuple or a dict of values"));
    };
    let named = mapping.items()?.into_iter().map(|item| {
        let (name, value): (String, Bound<'_, PyAny>) = item.extract()?;
        Ok((name, scalar(&value)?))
    });
    Ok(named.collect::<PyResult<HashMap<_, _>>>()?.into())
}

/// The commonest types need no array on the way.
fn scalar(value: &Bound<'_, PyAny>) -> PyResult<ScalarValue> {
    let py = value.py();
    if value.is_none() {
        return Ok(ScalarValue::Null);
    } else if let Ok(flag) = value.cast::<PyBool>() {
        return Ok(flag.is_true().into());
    } else if let Ok(number) = value.cast::<PyFloat>() {
        return Ok(number.value().into());
    } else if let Ok(text) = value.cast::<PyString>() {
        return Ok(text.to_str()?.into());
    } else if value.is_instance_of::<PyInt>() {
        return integer(value);
    }
    let array = arrays::array(py, std::slice::from_ref(value)).map_err(|cause| {
        let error = invalid(format!("a parameter has no SQL type: {}", cause.value(py)));
        error.set_cause(py, Some(cause));
        error
    })?;
    ScalarValue::try_from_array(&array, 0).map_err(raise)
}

pub(crate) fn integer(value: &Bound<'_, PyAny>) -> PyResult<ScalarValue> {
    if let Ok(number) = value.extract::<i64>() {
        return Ok(number.into());
    }
    if let Ok(number) = value.extract::<u64>() {
        return Ok(number.into());
    }
    match value.extract::<i128>() {
        Ok(number) if number.unsigned_abs() < 10u128.pow(38) => {
            Ok(ScalarValue::Decimal128(Some(number), 38, 0))
        }
        _ => Err(invalid("an integer parameter has more than 38 digits; pass it as text")),
    }
}
