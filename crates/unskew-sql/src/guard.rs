//! Keeps AND and OR from failing on rows that an earlier operand has already decided.
//!
//! ```sql
//! WHERE b <> 0 AND a / b > 1
//! WHERE b <> 0 AND CAST(CASE WHEN (b <> 0) IS NOT TRUE THEN 0 ELSE CAST(a / b > 1 AS TINYINT) END AS BOOLEAN)
//! ```
//!
//! Spark goes row by row and stops early; DataFusion evaluates both operands for a whole batch. This is an optimizer
//! rule, and the last one, so that it sees conditions after they have been split, moved and merged. Conditions that
//! cannot fail stay as they are.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, Operator, binary_expr, cast, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::kernels::can_fail;

#[derive(Debug)]
pub struct GuardFallible;

impl OptimizerRule for GuardFallible {
    fn name(&self) -> &str {
        "guard_fallible"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if matches!(plan, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(plan));
        }
        let is_filter = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            if !can_fail(&expr) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let guarded = if is_filter { guard_filter(expr) } else { guard_operands(expr) }?;
            Ok(guarded.update_data(|expr| name.restore(expr)))
        })
    }
}

/// A CASE that gives a boolean. It goes through TINYINT, or DataFusion would simplify it to AND and OR.
pub fn lazy_case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let number = |expr| Box::new(cast(expr, DataType::Int8));
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), number(then))).collect();
    cast(Expr::Case(Case::new(None, branches, Some(number(otherwise)))), DataType::Boolean)
}

/// Whether this is a [`lazy_case`] of this rule's making, whose branches only give constants.
fn is_guarded(expr: &Expr) -> bool {
    let Expr::Cast(outer) = expr else { return false };
    let Expr::Case(case) = outer.expr.as_ref() else { return false };
    let is_decided = |when: &Expr| matches!(when, Expr::IsNotTrue(_) | Expr::IsTrue(_) | Expr::IsFalse(_));
    *outer.field.data_type() == DataType::Boolean && case.when_then_expr.iter().all(|(when, _)| is_decided(when))
}

/// In a filter NULL is as good as false, so the safe conditions can stay in the open and guard all the others.
fn guard_filter(predicate: Expr) -> Result<Transformed<Expr>> {
    let (fallible, safe): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate.clone()).into_iter().partition(can_fail);
    let mut guards: Vec<Expr> = safe.iter().filter(|condition| !condition.is_volatile()).cloned().collect();
    if guards.len() + fallible.len() == 1 || fallible.iter().all(is_guarded) {
        return guard_operands(predicate);
    }
    for condition in fallible {
        guards.push(guard_operands(condition)?.data);
    }
    let Some(last) = guards.pop() else { return Ok(Transformed::no(predicate)) };
    let guarded = lazy_case(guards.into_iter().map(|guard| (guard.is_not_true(), lit(false))).collect(), last);
    Ok(Transformed::yes(conjunction(safe.into_iter().chain([guarded])).unwrap_or(predicate)))
}

fn guard_operands(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_down(|expr| {
        let op = match &expr {
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => binary.op,
            _ if is_guarded(&expr) => return Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump)),
            _ => return Ok(Transformed::no(expr)),
        };
        let operands = split_binary_owned(expr.clone(), op);
        let needs_guard = |operand: &Expr| can_fail(operand) && !is_guarded(operand);
        let last = match operands.iter().rposition(needs_guard) {
            Some(last @ 1..) if !operands[..last].iter().any(Expr::is_volatile) => last,
            _ => return Ok(Transformed::no(expr)),
        };
        let operands =
            operands.into_iter().map(|operand| Ok(guard_operands(operand)?.data)).collect::<Result<Vec<_>>>()?;
        let decided = |operand: &Expr| match op {
            Operator::Or => (operand.clone().is_true(), lit(true)),
            _ => (operand.clone().is_false(), lit(false)),
        };
        let branches = operands[..last].iter().map(decided).collect();
        let whole = operands.into_iter().reduce(|left, right| binary_expr(left, op, right)).unwrap_or(expr);
        Ok(Transformed::new(lazy_case(branches, whole), true, TreeNodeRecursion::Jump))
    })
}
