//! `to_timestamp` and its kin, in a session that has a time zone.
//!
//! DataFusion's promise a result in that zone, but return a column of parsed text without it, and
//! shift a number of seconds since the epoch as if it were a local time.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::functions::datetime;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToTimestamp {
    zoned: Arc<ScalarUDF>,
    unzoned: Arc<ScalarUDF>,
}

/// Each takes its zone from the session that it is registered with.
pub(crate) fn functions() -> [Arc<ScalarUDF>; 5] {
    let options = ConfigOptions::default();
    [
        datetime::to_timestamp(&options),
        datetime::to_timestamp_seconds(&options),
        datetime::to_timestamp_millis(&options),
        datetime::to_timestamp_micros(&options),
        datetime::to_timestamp_nanos(&options),
    ]
    .map(|unzoned| Arc::new(ToTimestamp { zoned: unzoned.clone(), unzoned }.into()))
}

impl ScalarUDFImpl for ToTimestamp {
    fn name(&self) -> &str {
        self.zoned.name()
    }

    fn signature(&self) -> &Signature {
        self.zoned.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.zoned.return_type(types)
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        let zoned = Arc::new(self.zoned.inner().with_updated_config(options)?);
        Some(Self { zoned, unzoned: self.unzoned.clone() }.into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_epoch = args.args.first().is_some_and(|first| first.data_type().is_numeric());
        let function = if is_epoch { &self.unzoned } else { &self.zoned };
        let promised = args.return_type().clone();
        // A cast by way of integers names the zone and shifts nothing.
        let instants = function.inner().invoke_with_args(args)?.cast_to(&DataType::Int64, None)?;
        instants.cast_to(&promised, None)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.zoned.documentation()
    }
}
