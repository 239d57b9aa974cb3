//! Limits on types. Arrow recurses through a nested one, and fills a fixed size even for NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions::core::{arrow_cast, arrow_try_cast};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};

pub const TYPE_DEPTH_MAX: usize = 32;

/// A vector of 16,384 doubles.
const FIXED_KIB_MAX: usize = 128;

pub fn check_type_depth(data_type: &DataType) -> Result<()> {
    fn check(data_type: &DataType, depth: usize) -> Result<()> {
        check_depth(depth, TYPE_DEPTH_MAX)?;
        // A map's entries are a struct, which SQL does not show.
        let depth = depth + usize::from(!matches!(data_type, DataType::Map(..)));
        parts(data_type).into_iter().try_for_each(|part| check(part, depth))
    }
    check(data_type, 1)
}

fn check_depth(depth: usize, most: usize) -> Result<()> {
    if depth <= most {
        return Ok(());
    }
    plan_err!(
        "the statement has more than {TYPE_DEPTH_MAX} levels of lists, structs and maps in a type; \
         flatten it"
    )
}

pub fn check_type_width(data_type: &DataType) -> Result<()> {
    fn fixed_bytes(data_type: &DataType) -> usize {
        let within = parts(data_type).into_iter().map(fixed_bytes).fold(0, usize::saturating_add);
        match *data_type {
            DataType::FixedSizeList(_, items) => within.saturating_mul(items as usize),
            DataType::FixedSizeBinary(bytes) => bytes as usize,
            _ => data_type.primitive_width().unwrap_or(within.max(1)),
        }
    }
    if fixed_bytes(data_type) <= FIXED_KIB_MAX << 10 {
        return Ok(());
    }
    plan_err!("a type may have a fixed size of at most {FIXED_KIB_MAX} KiB; leave the size out")
}

fn parts(data_type: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            vec![item.data_type()]
        }
        FixedSizeList(item, _) | Map(item, _) | RunEndEncoded(_, item) => vec![item.data_type()],
        Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.data_type()).collect(),
        Dictionary(_, values) => vec![values],
        _ => Vec::new(),
    }
}

/// Checks a type that is named by a text, before Arrow's parser recurses through it.
fn check_named(name: Option<&ScalarValue>) -> Result<()> {
    let Some(text) = name.and_then(|name| name.try_as_str().flatten()) else { return Ok(()) };
    let (mut depth, mut quote, mut is_escaped) = (0_usize, None, false);
    for letter in text.chars() {
        match (quote, letter) {
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            // To Arrow, a backslash escapes the next quote, however far on that is.
            (Some(_), '\\') => is_escaped = true,
            (Some(end), _) if letter == end => {
                quote = std::mem::take(&mut is_escaped).then_some(end);
            }
            _ => {}
        }
        // A map or a union takes two brackets for each level.
        check_depth(depth, 2 * TYPE_DEPTH_MAX)?;
    }
    // The function itself reports a text that is no type.
    let Ok(named) = text.parse::<DataType>() else { return Ok(()) };
    check_type_depth(&named).and(check_type_width(&named))
}

/// `arrow_cast` or `arrow_try_cast`. A type that is computed or bound shows only once it is a literal.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CastToNamed(Arc<ScalarUDF>);

pub(super) fn casts() -> [Arc<ScalarUDF>; 2] {
    [arrow_cast(), arrow_try_cast()].map(|inner| Arc::new(CastToNamed(inner).into()))
}

impl ScalarUDFImpl for CastToNamed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        check_named(args.scalar_arguments.get(1).copied().flatten())?;
        self.0.return_field_from_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        check_named(args.get(1).and_then(Expr::as_literal))?;
        self.0.simplify(args, context)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
