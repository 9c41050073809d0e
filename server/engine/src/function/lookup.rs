//! `lookup('TABLE', probe...)`, which gives the matching row as a struct. It reaches every kind of index.
//!
//! A program replaces each call with a probe. Elsewhere in a plan, it runs as an ordinary function.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StructArray, UInt32Array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use refmap_store::{Snapshot, Table};

use crate::{Error, Result};

pub(crate) fn lookup_function(snapshot: &Snapshot) -> Arc<ScalarUDF> {
    Arc::new(Lookup { snapshot: snapshot.clone(), signature: Signature::variadic_any(Volatility::Stable) }.into())
}

/// The table and the probe, if the expression is a call of `lookup`.
pub(crate) fn as_lookup(expression: &Expr) -> Option<(Arc<Table>, &[Expr])> {
    let Expr::ScalarFunction(call) = expression else { return None };
    let (name, parts) = call.args.split_first()?;
    Some((call.func.inner().downcast_ref::<Lookup>()?.table(name.as_literal()).ok()?, parts))
}

fn row_fields(table: &Table) -> Fields {
    let field = |(column, field): (usize, &FieldRef)| match table.has_many() {
        true => table.list_field(column),
        false => field.as_ref().clone().with_nullable(true),
    };
    table.schema().fields().iter().enumerate().map(field).collect()
}

pub(crate) fn row_type(table: &Table) -> DataType {
    DataType::Struct(row_fields(table))
}

pub(crate) fn gather_row(table: &Table, rows: &UInt32Array) -> Result<ArrayRef> {
    let gather = |column| if table.has_many() { table.gather_lists(column, rows) } else { table.gather(column, rows) };
    let columns = table.all_columns().into_iter().map(gather).collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new(row_fields(table), columns, rows.nulls().cloned())?))
}

struct Lookup {
    snapshot: Snapshot,
    signature: Signature,
}

impl Lookup {
    fn table(&self, name: Option<&ScalarValue>) -> Result<Arc<Table>> {
        let usage =
            || Error::Invalid("`lookup` takes a table's name in quotes first, as in lookup('networks', ip)".into());
        Ok(self.snapshot.table(name.and_then(|name| name.try_as_str()?).ok_or_else(usage)?)?)
    }
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        "lookup"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.table(None).map(|table| row_type(&table))?)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> DataFusionResult<FieldRef> {
        let table = self.table(call.scalar_arguments[0])?;
        let types: Vec<&DataType> = call.arg_fields[1..].iter().map(|field| field.data_type()).collect();
        table.check_probe(&types).map_err(Error::from)?;
        Ok(Arc::new(Field::new(self.name(), row_type(&table), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let table = self.table(if let ColumnarValue::Scalar(name) = &call.args[0] { Some(name) } else { None })?;
        let parts = call.args[1..].iter().map(|part| part.to_array(call.number_rows));
        let rows = table.probe(&parts.collect::<DataFusionResult<Vec<_>>>()?).map_err(Error::from)?;
        Ok(ColumnarValue::Array(gather_row(&table, &rows)?))
    }
}

/// A session has only one.
impl PartialEq for Lookup {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
