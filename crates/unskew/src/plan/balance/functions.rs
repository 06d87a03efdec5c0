//! The scalar functions from which routes are built. They hold no state, so a cluster needs only their names.
//!
//! Each gives the same result for the same values, and is declared volatile all the same: that is the one thing which
//! keeps DataFusion from moving a predicate to rows that the query would never have shown it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, NullEquality, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

/// The fingerprint of every key that matches nothing. All others are odd.
pub(in crate::plan) const UNMATCHABLE: u64 = 0;

/// One number for each key, equal for keys that the join takes as equal.
///
/// Routes test this number, so one test serves any type, several columns and NULL. A cold key that shares a hot key's
/// number takes that key's route on both sides, where the join still compares the keys themselves.
pub(in crate::plan) fn fingerprints(keys: &[ArrayRef], rows: usize, nulls: NullEquality) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, &QualityRandomState::with_seed(1), &mut hashes)?;
    hashes.iter_mut().for_each(|hash| *hash |= 1);
    if nulls == NullEquality::NullEqualsNothing {
        for valid in keys.iter().filter_map(Array::logical_nulls) {
            (!valid.inner()).set_indices().for_each(|row| hashes[row] = UNMATCHABLE);
        }
    }
    Ok(hashes)
}

pub(super) fn fingerprint(keys: Vec<Expr>, nulls: NullEquality) -> Expr {
    call(Kind::Fingerprint(nulls), keys)
}

/// A number from which a row's bucket is taken.
pub(super) fn row_hash(columns: Vec<Expr>) -> Expr {
    call(Kind::RowHash, columns)
}

/// `value`, through which no filter is pushed. A branch of a fix sees rows that the join as a whole does not emit.
pub(super) fn fence_as(value: Expr, name: Column) -> Expr {
    call(Kind::Fence, vec![value]).alias_qualified(name.relation, name.name)
}

/// Whether `predicate` picks the rows of one branch of a fix.
pub(super) fn tests_fingerprint(predicate: &Arc<dyn PhysicalExpr>) -> bool {
    let is_fingerprint = |expr: &Arc<dyn PhysicalExpr>| {
        let function = expr.downcast_ref::<ScalarFunctionExpr>().and_then(|call| call.fun().inner().downcast_ref());
        Ok(matches!(function, Some(Function { kind: Kind::Fingerprint(_), .. })))
    };
    predicate.exists(is_fingerprint).unwrap_or(false)
}

pub(super) fn is_hashable(data_type: &DataType) -> bool {
    !data_type.is_nested() && !data_type.is_null()
}

fn call(kind: Kind, arguments: Vec<Expr>) -> Expr {
    ScalarUDF::new_from_impl(Function { kind, signature: Signature::variadic_any(Volatility::Volatile) })
        .call(arguments)
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Kind {
    Fingerprint(NullEquality),
    RowHash,
    Fence,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    kind: Kind,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Fingerprint(NullEquality::NullEqualsNothing) => "unskew_key",
            Kind::Fingerprint(NullEquality::NullEqualsNull) => "unskew_null_safe_key",
            Kind::RowHash => "unskew_row",
            Kind::Fence => "unskew_fence",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} gives a field, not only a type", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(match (&self.kind, args.arg_fields) {
            (Kind::Fence, [field]) => Arc::clone(field),
            _ => Arc::new(Field::new(self.name(), DataType::UInt64, false)),
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = args.number_rows;
        let mut columns = args.args.into_iter().map(|value| value.into_array(rows)).collect::<Result<Vec<_>>>()?;
        let hashes = match self.kind {
            Kind::Fence => return Ok(ColumnarValue::Array(columns.swap_remove(0))),
            Kind::Fingerprint(nulls) => fingerprints(&columns, rows, nulls)?,
            Kind::RowHash => {
                let mut hashes = vec![0; rows];
                create_hashes(&columns, &QualityRandomState::with_seed(2), &mut hashes)?;
                hashes
            }
        };
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from(hashes))))
    }
}
