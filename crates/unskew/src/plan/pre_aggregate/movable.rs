//! Which expressions may be evaluated before a join instead of after it.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast};

use crate::plan::CallCanFail;

/// Whether `expr` gives a value for any row at all.
pub(super) fn cannot_fail(expr: &Expr, schema: &DFSchema, call_can_fail: CallCanFail) -> bool {
    let could_fail = |expr: &Expr| {
        Ok(!match expr {
            Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..) | Expr::Case(_) | Expr::TryCast(_) => true,
            Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsFalse(_) => true,
            Expr::Between(_) | Expr::InList(_) => true,
            Expr::ScalarFunction(_) => !call_can_fail(expr),
            Expr::Cast(cast) => widens(&cast.expr.get_type(schema)?, cast.field.data_type()),
            Expr::BinaryExpr(binary) if is_arithmetic(binary.op) => match expr.get_type(schema)? {
                // Below the widest precision the result's type has room for any result.
                DataType::Decimal128(precision, _) => precision < DECIMAL128_MAX_PRECISION,
                // DataFusion's integers wrap; Spark's overflow checks are function calls.
                other => other.is_integer() || other.is_floating(),
            },
            Expr::BinaryExpr(binary) => is_test(binary.op),
            _ => false,
        })
    };
    expr.exists(could_fail).is_ok_and(|found| !found)
}

/// Whether `expr` is certainly NULL when all its columns are.
pub(super) fn is_null_on_null(expr: &Expr) -> bool {
    match expr {
        Expr::Column(_) => true,
        Expr::ScalarFunction(call) => call.func.is_strict() && call.args.iter().any(is_null_on_null),
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => is_null_on_null(expr),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_arithmetic(*op) => {
            is_null_on_null(left) || is_null_on_null(right)
        }
        _ => false,
    }
}

/// Whether values that fall into one group are alike in every way, which `0.0` and `-0.0` are not.
pub(super) fn is_safe_to_group_by(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_safe_to_group_by(values),
        other => !other.is_floating() && !other.is_nested(),
    }
}

/// The most digits before and after the point that a value of an exact numeric type has.
pub(super) fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    match data_type {
        DataType::Int8 | DataType::UInt8 => Some((3, 0)),
        DataType::Int16 | DataType::UInt16 => Some((5, 0)),
        DataType::Int32 | DataType::UInt32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::UInt64 => Some((20, 0)),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((i16::from(*precision) - i16::from(*scale), i16::from(*scale)))
        }
        _ => None,
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    let has_room = digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1);
    match to {
        _ if from == to => true,
        DataType::Float64 => from.is_numeric(),
        DataType::Decimal128(..) | DataType::Decimal256(..) => has_room,
        _ => has_room && from.is_signed_integer() && to.is_signed_integer(),
    }
}

fn is_arithmetic(operator: Operator) -> bool {
    matches!(operator, Operator::Plus | Operator::Minus | Operator::Multiply)
}

fn is_test(operator: Operator) -> bool {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    matches!(operator, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}
