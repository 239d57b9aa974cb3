//! The scalar functions that read sketches, and combine two.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, LargeBinaryArray, ListArray,
};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::hll::Hll;
use super::kll::Kll;
use super::theta::Theta;
use super::topk::{self, TopK};
use super::{SKETCH_TYPE, Sketch, SketchKind, as_sketches, sketch_argument};
use crate::arguments::{Coerced, or_as_given, refuse_misfits, result_of};
use crate::supervision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Reader {
    Union,
    Intersect,
    Except,
    Estimate,
    Count,
    Quantile,
    Rank,
    Items,
}

pub(crate) fn functions() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        use SketchKind::*;
        let own = [
            (Hll, Reader::Estimate),
            (Theta, Reader::Estimate),
            (Theta, Reader::Intersect),
            (Theta, Reader::Except),
            (Kll, Reader::Count),
            (Kll, Reader::Quantile),
            (Kll, Reader::Rank),
            (TopK, Reader::Items),
        ];
        let all = own.into_iter().chain(SketchKind::ALL.map(|kind| (kind, Reader::Union)));
        let function = |(kind, reader): (SketchKind, Reader)| {
            let name = format!("{}_{reader:?}", kind.name()).to_lowercase();
            let signature = Signature::user_defined(Volatility::Immutable);
            Arc::new(Function { kind, reader, name, signature }.into())
        };
        all.map(function).collect()
    });
    ALL.clone()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    kind: SketchKind,
    reader: Reader,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        or_as_given(self.coerced(types), types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        refuse_misfits(&self.name, self.coerced(types))?;
        Ok(match self.reader {
            Reader::Union | Reader::Intersect | Reader::Except => SKETCH_TYPE,
            Reader::Estimate | Reader::Count => DataType::Int64,
            Reader::Quantile if types.get(1).is_some_and(DataType::is_list) => {
                DataType::new_list(DataType::Float64, true)
            }
            Reader::Quantile | Reader::Rank => DataType::Float64,
            Reader::Items => topk::list_type(&DataType::Utf8View),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // A constant is not repeated for each row, since a sketch can be large.
        let arrays = call.args.iter().map(|argument| match argument {
            ColumnarValue::Array(values) => Ok(values.clone()),
            ColumnarValue::Scalar(value) => value.to_array(),
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let sketches = as_sketches(&arrays[0])?;
        result_of(&call, |count| self.read(&Rows { count, sketches }, arrays.get(1)))
    }
}

struct Rows {
    count: usize,
    sketches: LargeBinaryArray,
}

/// Where a row's value is, unless it is null. An array of one stands for every row.
fn place(values: &dyn Array, row: usize) -> Option<usize> {
    Some(row.min(values.len() - 1)).filter(|&at| values.is_valid(at))
}

impl Rows {
    fn map<T>(&self, mut compute: impl FnMut(usize, Option<&[u8]>) -> Result<T>) -> Result<Vec<T>> {
        let results = (0..self.count).map(|row| {
            supervision::check()?;
            compute(row, place(&self.sketches, row).map(|at| self.sketches.value(at)))
        });
        results.collect()
    }

    /// Zero for a null.
    fn counts<S: Sketch>(&self, count: impl Fn(&S) -> i64) -> Result<ArrayRef> {
        let counts = self.map(|_, bytes| bytes.map_or(Ok(0), |it| Ok(count(&S::read(it)?))))?;
        Ok(Arc::new(Int64Array::from(counts)))
    }

    /// Null if either argument is. `compute` is told where the second one's value is.
    fn of_kll<T>(
        &self,
        second: &ArrayRef,
        compute: impl Fn(&Kll, usize) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        self.map(|row, bytes| match bytes.zip(place(second, row)) {
            Some((bytes, at)) => compute(&Kll::read(bytes)?, at),
            None => Ok(None),
        })
    }
}

impl Function {
    fn coerced(&self, types: &[DataType]) -> Coerced {
        use Reader::*;
        let is_number = |of: &DataType| of.is_numeric() || of.is_null();
        let second = match (self.reader, types) {
            (Estimate | Count | Items, [_]) => None,
            (Union | Intersect | Except, [_, other]) => Some(sketch_argument(self.kind, other)?),
            (Quantile | Rank, [_, number]) if is_number(number) => Some(DataType::Float64),
            (Quantile, [_, DataType::List(item)]) if is_number(item.data_type()) => {
                Some(DataType::new_list(DataType::Float64, true))
            }
            (Items, [_, most]) if most.is_integer() || most.is_null() => Some(DataType::Int64),
            (Estimate | Count, _) => return Err("takes one sketch".into()),
            (Union | Intersect | Except, _) => return Err("takes two sketches".into()),
            (Quantile, _) => {
                return Err("takes a sketch, and a fraction or a list of them".into());
            }
            (Rank, _) => return Err("takes a sketch and a number".into()),
            (Items, _) => {
                return Err("takes a sketch, and perhaps how many values to give".into());
            }
        };
        Ok([sketch_argument(self.kind, &types[0])?].into_iter().chain(second).collect())
    }

    fn read(&self, rows: &Rows, second: Option<&ArrayRef>) -> Result<ArrayRef> {
        Ok(match (self.reader, second) {
            (Reader::Items, most) => {
                let most = most.map(|most| most.as_primitive::<Int64Type>());
                let tops = rows.map(|row, bytes| {
                    let most = most.and_then(|most| Some(most.value(place(most, row)?)));
                    let Ok(most) = most.map_or(Ok(usize::MAX), usize::try_from) else {
                        return exec_err!("the number of values to give cannot be negative");
                    };
                    bytes.map_or(Ok(Vec::new()), |bytes| Ok(TopK::read(bytes)?.top(most)))
                })?;
                topk::lists(&tops, &DataType::Utf8View)?
            }
            (_, None) => match self.kind {
                SketchKind::Hll => rows.counts(|it: &Hll| it.estimate().round() as i64)?,
                SketchKind::Theta => rows.counts(|it: &Theta| it.estimate().round() as i64)?,
                _ => rows.counts(|it: &Kll| it.count() as i64)?,
            },
            (Reader::Quantile, Some(lists)) if lists.data_type().is_list() => {
                let found = rows.of_kll(lists, |sketch, at| {
                    let fractions = lists.as_list::<i32>().value(at);
                    let fractions = fractions.as_primitive::<Float64Type>().iter();
                    let fractions = Vec::from_iter(fractions.map(|it| it.unwrap_or(f64::NAN)));
                    Ok(sketch.quantiles(&fractions)?.map(|found| found.into_iter().map(Some)))
                })?;
                Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(found))
            }
            (Reader::Quantile | Reader::Rank, Some(numbers)) => {
                Arc::new(Float64Array::from(rows.of_kll(numbers, |sketch, at| {
                    let number = numbers.as_primitive::<Float64Type>().value(at);
                    Ok(match self.reader {
                        Reader::Rank => sketch.rank(number),
                        _ => sketch.quantiles(&[number])?.map(|found| found[0]),
                    })
                })?))
            }
            (_, Some(others)) => {
                let others = as_sketches(others)?;
                Arc::new(LargeBinaryArray::from_iter(rows.map(|row, ours| {
                    let made =
                        self.combine(ours, place(&others, row).map(|at| others.value(at)))?;
                    supervision::claim(made.as_ref().map_or(0, Vec::len))?;
                    Ok(made)
                })?))
            }
        })
    }

    fn combine(&self, ours: Option<&[u8]>, theirs: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        if self.reader == Reader::Union {
            return self.kind.union(&Vec::from_iter(ours.into_iter().chain(theirs)));
        }
        let made = match (ours.map(Theta::read).transpose()?, theirs.map(Theta::read).transpose()?)
        {
            (Some(ours), Some(theirs)) if self.reader == Reader::Intersect => {
                ours.intersect(&theirs)?
            }
            (Some(ours), Some(theirs)) => Some(ours.except(&theirs)?),
            (ours, _) => ours.filter(|_| self.reader == Reader::Except),
        };
        Ok(made.map(|sketch| sketch.to_bytes()))
    }
}
