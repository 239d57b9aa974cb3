//! A column without an alias is named after its expression, as in `t.n + Int64(1)`. So where a
//! literal in it has been lifted, each run names the column anew.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::lit;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use fulmar_exec::batch_of;
use futures::StreamExt;
use itertools::Itertools;

/// The name with each of `$n` spelt as its literal, except the statement's `own` parameters.
pub(super) fn spell(name: &str, own: usize, parameters: &[ScalarValue]) -> String {
    let mut pieces = name.split('$');
    let mut spelt = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse().ok().filter(|&number| number > own);
        match number.and_then(|number: usize| parameters.get(number - 1)) {
            Some(value) => spelt.extend([&lit(value.clone()).schema_name().to_string(), rest]),
            None => spelt.extend(["$", piece]),
        }
    }
    spelt
}

/// `None` if two columns would have one name, which the planner refuses.
pub(super) fn rename(
    batches: SendableRecordBatchStream,
    own: usize,
    parameters: &[ScalarValue],
) -> Option<SendableRecordBatchStream> {
    let kept = batches.schema();
    let fields = kept
        .fields()
        .iter()
        .map(|it| it.as_ref().clone().with_name(spell(it.name(), own, parameters)));
    let schema = Arc::new(Schema::new_with_metadata(fields.collect_vec(), kept.metadata().clone()));
    schema.fields().iter().map(|field| field.name()).all_unique().then_some(())?;
    let of_batches = schema.clone();
    let batches = batches.map(move |batch| {
        let (_, columns, rows) = batch?.into_parts();
        Ok(batch_of(of_batches.clone(), columns, rows)?)
    });
    Some(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}
