//! Expressions. Whatever is not listed here is refused.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, not};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Expr as Sql, Spanned, UnaryOperator,
};

use super::Binder;
use super::group::{has_aggregate, has_window};
use super::literal::{literal, number, typed_literal};
use super::scope::Scope;
use crate::error::{at, excerpt, mistake, refusal};
use crate::functions::arithmetic::{Arithmetic, bitwise, negate, signed};
use crate::functions::collection::{element, field};
use crate::functions::comparison::{compare, in_list, logical, whole_bound};
use crate::functions::conditional::case;
use crate::functions::text::like;
use crate::kernels::OnError;
use crate::syntax::{MAX_DEPTH, too_deep};
use crate::types::Type;
use crate::value::{Value, names};

/// Aliases, BETWEEN and `nullif` copy their operands, so nesting them doubles an expression at each level.
const MAX_PARTS: usize = 100_000;

impl<'a> Binder<'a> {
    pub(super) fn expr(&mut self, expr: &'a Sql, scope: &Scope<'_, 'a>) -> Result<Value> {
        let value = self.unchecked(expr, scope).and_then(|value| self.stack_use(&value.expr, &mut 0).map(|_| value));
        value.map_err(|error| if error.diagnostic().is_some() { error } else { at(error, expr.span()) })
    }

    /// How deep an expression is once DataFusion has written out the columns that it reads. A call takes twice
    /// the stack of an operator.
    pub(super) fn stack_use(&self, expr: &Expr, parts: &mut usize) -> Result<usize> {
        *parts += 1;
        if *parts > MAX_PARTS {
            return Err(mistake(format!("an expression is too large: written out, it has over {MAX_PARTS} parts")));
        }
        let mut deepest = 0;
        expr.apply_children(|child| {
            deepest = deepest.max(self.stack_use(child, parts)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let own = match expr {
            Expr::Column(column) => self.column_depths.get(&column.name).copied().unwrap_or(0),
            Expr::Literal(..) => 0,
            Expr::ScalarFunction(_) => 2,
            _ => 1,
        };
        Some(deepest + own).filter(|&depth| depth <= MAX_DEPTH).ok_or_else(too_deep)
    }

    /// An expression over one row, without aggregates or windows.
    pub(super) fn row_value(&mut self, expr: &'a Sql, scope: &Scope<'_, 'a>, place: &str) -> Result<Value> {
        let value = self.expr(expr, scope)?;
        if has_aggregate(&value.expr) || has_window(&value.expr) {
            return Err(at(mistake(format!("{place} cannot hold an aggregate or window function")), expr.span()));
        }
        Ok(value)
    }

    pub(super) fn exprs(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Sql>,
        scope: &Scope<'_, 'a>,
    ) -> Result<Vec<Value>> {
        exprs.into_iter().map(|expr| self.expr(expr, scope)).collect()
    }

    /// The values of `(a, b)`, or the one value of anything else.
    pub(super) fn tuple(&mut self, expr: &'a Sql, scope: &Scope<'_, 'a>) -> Result<Vec<Value>> {
        match expr {
            Sql::Tuple(exprs) => self.exprs(exprs, scope),
            _ => self.exprs([expr], scope),
        }
    }

    fn unchecked(&mut self, expr: &'a Sql, scope: &Scope<'_, 'a>) -> Result<Value> {
        let zone = self.clock.zone;
        let is_under_not = match expr {
            Sql::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BangNot, .. } => !scope.is_under_not,
            Sql::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }
            | Sql::Nested(_)
            | Sql::InSubquery { .. } => scope.is_under_not,
            _ => false,
        };
        let scope = &Scope { is_under_not, ..*scope };
        match expr {
            Sql::Identifier(name) => self.resolve(&[name], scope),
            Sql::CompoundIdentifier(parts) => self.resolve(&parts.iter().collect::<Vec<_>>(), scope),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, scope),
            Sql::Nested(inner) => self.expr(inner, scope),
            Sql::Value(value) => literal(&value.value),
            Sql::Prefixed { prefix, value }
                if let Sql::Value(value) = value.as_ref()
                    && let ast::Value::SingleQuotedString(text) | ast::Value::Placeholder(text) = &value.value =>
            {
                typed_literal(&prefix.value, text, zone)
            }
            Sql::UnaryOp { op, expr } => self.unary(op, expr, scope),
            Sql::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right }
                if is_in_subquery(left) || is_in_subquery(right) =>
            {
                Err(refusal("comparing the result of an IN subquery"))
            }
            Sql::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left, scope)?, self.expr(right, scope)?);
                self.binary(left, op, right)
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let (left, right) = (self.expr(left, scope)?, self.expr(right, scope)?);
                let same = self.binary(left, &BinaryOperator::Spaceship, right)?;
                Ok(negated_if(matches!(expr, Sql::IsDistinctFrom(..)), same))
            }
            Sql::IsNull(operand) => self.call_by_name("isnull", [operand.as_ref()], scope),
            Sql::IsNotNull(operand) => self.call_by_name("isnotnull", [operand.as_ref()], scope),
            Sql::IsTrue(operand) => self.truth_test(operand, Expr::is_true, "({} <=> true)", scope),
            Sql::IsFalse(operand) => self.truth_test(operand, Expr::is_false, "({} <=> false)", scope),
            Sql::IsNotTrue(operand) => self.truth_test(operand, Expr::is_not_true, "(NOT ({} <=> true))", scope),
            Sql::IsNotFalse(operand) => self.truth_test(operand, Expr::is_not_false, "(NOT ({} <=> false))", scope),
            Sql::IsUnknown(operand) => self.truth_test(operand, Expr::is_null, "({} IS NULL)", scope),
            Sql::IsNotUnknown(operand) => self.truth_test(operand, Expr::is_not_null, "({} IS NOT NULL)", scope),
            Sql::InList { expr, list, negated } => {
                let (needle, list) = (self.expr(expr, scope)?, self.exprs(list, scope)?);
                let name = format!("({} IN ({}))", needle.name, names(&list));
                Ok(negated_if(*negated, Value::boolean(in_list(needle, list, zone)?).named(name)))
            }
            Sql::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr, scope)?, self.expr(low, scope)?, self.expr(high, scope)?);
                let name = format!("between({}, {}, {})", value.name, low.name, high.name);
                let within =
                    compare(value.clone(), Operator::GtEq, low, zone)?.and(compare(value, Operator::LtEq, high, zone)?);
                Ok(negated_if(*negated, Value::boolean(within).named(name)))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let (text, pattern) = (self.expr(text, scope)?, self.expr(pattern, scope)?);
                let escape = escape_char.as_ref().map_or(Ok(Value::text("\\")), |escape| literal(&escape.value))?.name;
                let ignores_case = matches!(expr, Sql::ILike { .. });
                let name = match escape.as_str() {
                    _ if ignores_case => format!("ilike({}, {})", text.name, pattern.name),
                    "\\" => format!("{} LIKE {}", text.name, pattern.name),
                    _ => format!("{} LIKE {} ESCAPE '{escape}'", text.name, pattern.name),
                };
                Ok(negated_if(*negated, Value::boolean(like(text, pattern, &escape, ignores_case, zone)?).named(name)))
            }
            Sql::RLike { negated, expr, pattern, regexp: _ } => {
                Ok(negated_if(*negated, self.call_by_name("rlike", [expr.as_ref(), pattern], scope)?))
            }
            Sql::Cast { kind, expr, data_type, array: false, format: None } if *kind != CastKind::SafeCast => {
                let (value, ty) = (self.expr(expr, scope)?, Type::parse(&data_type.to_string())?);
                let (word, on_error) =
                    if *kind == CastKind::TryCast { ("TRY_CAST", OnError::Null) } else { ("CAST", OnError::Fail) };
                let name = format!("{word}({} AS {ty})", value.name);
                Ok(value.cast_or(ty, zone, on_error)?.named(name))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), scope)
            }
            Sql::Exists { .. } | Sql::InSubquery { .. } => self.search_value(expr, scope),
            Sql::Subquery(query) => self.scalar_subquery(query, scope),
            Sql::Function(function) => self.function(function, scope),
            _ => self.keyword_call(expr, scope)?.ok_or_else(|| refusal(excerpt(expr))),
        }
    }

    fn truth_test(
        &mut self,
        operand: &'a Sql,
        test: fn(Expr) -> Expr,
        name: &str,
        scope: &Scope<'_, 'a>,
    ) -> Result<Value> {
        let value = self.expr(operand, scope)?;
        let name = name.replace("{}", &value.name);
        Ok(Value::boolean(test(self.logical_operand(value, "IS")?)).named(name))
    }

    /// Unlike WHERE and WHEN, the logical operators read text as a boolean.
    fn logical_operand(&self, value: Value, place: &str) -> Result<Expr> {
        if value.ty == Type::Text { value.cast(Type::Boolean, self.clock.zone)? } else { value }.condition(place)
    }

    fn unary(&mut self, op: &UnaryOperator, operand: &'a Sql, scope: &Scope<'_, 'a>) -> Result<Value> {
        if let (UnaryOperator::Minus, Sql::Value(value)) = (op, operand)
            && let ast::Value::Number(digits, _) = &value.value
        {
            return number(&format!("-{digits}"));
        }
        let (value, zone) = (self.expr(operand, scope)?, self.clock.zone);
        let name = value.name.clone();
        match op {
            UnaryOperator::Minus => negate(value, zone),
            UnaryOperator::Plus => Ok(signed(value, zone)?.named(format!("(+ {name})"))),
            UnaryOperator::Not | UnaryOperator::BangNot => {
                Ok(negated(Value::boolean(self.logical_operand(value, "NOT")?).named(name)))
            }
            UnaryOperator::BitwiseNot => {
                Ok(bitwise("bit_xor", "^", value, number("-1Y")?, zone)?.named(format!("~{name}")))
            }
            _ => Err(refusal(format!("the operator {op}"))),
        }
    }

    fn binary(&mut self, left: Value, op: &BinaryOperator, right: Value) -> Result<Value> {
        let zone = self.clock.zone;
        let comparison = match op {
            BinaryOperator::Plus => return Arithmetic::Add.apply(left, right, zone),
            BinaryOperator::Minus => return Arithmetic::Subtract.apply(left, right, zone),
            BinaryOperator::Multiply => return Arithmetic::Multiply.apply(left, right, zone),
            BinaryOperator::Divide => return Arithmetic::Divide.apply(left, right, zone),
            BinaryOperator::Modulo => return Arithmetic::Remainder.apply(left, right, zone),
            BinaryOperator::MyIntegerDivide => return Arithmetic::Quotient.apply(left, right, zone),
            BinaryOperator::BitwiseAnd => return bitwise("bit_and", "&", left, right, zone),
            BinaryOperator::BitwiseOr => return bitwise("bit_or", "|", left, right, zone),
            BinaryOperator::BitwiseXor => return bitwise("bit_xor", "^", left, right, zone),
            BinaryOperator::StringConcat => return self.call_with("concat", vec![left, right]),
            BinaryOperator::NotEq => return Ok(negated(self.binary(left, &BinaryOperator::Eq, right)?)),
            BinaryOperator::And | BinaryOperator::Or => {
                let name = format!("({} {op} {})", left.name, right.name);
                let (left, right) =
                    (self.logical_operand(left, &op.to_string())?, self.logical_operand(right, &op.to_string())?);
                let op = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
                return Ok(Value::boolean(logical(left, op, right, zone)?).named(name));
            }
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            _ => return Err(refusal(format!("the operator {op}"))),
        };
        let right = whole_bound(&left, comparison, right, zone)?;
        let left = whole_bound(&right, comparison.swap().unwrap_or(comparison), left, zone)?;
        let name = format!("({} {op} {})", left.name, right.name);
        Ok(Value::boolean(compare(left, comparison, right, zone)?).named(name))
    }

    fn case(
        &mut self,
        operand: Option<&'a Sql>,
        whens: &'a [ast::CaseWhen],
        otherwise: Option<&'a Sql>,
        scope: &Scope<'_, 'a>,
    ) -> Result<Value> {
        let operand = self.exprs(operand, scope)?.pop();
        let (mut branches, mut name) = (Vec::new(), String::from("CASE"));
        for when in whens {
            let (mut condition, result) = (self.expr(&when.condition, scope)?, self.expr(&when.result, scope)?);
            if let Some(operand) = &operand {
                condition = self.binary(operand.clone(), &BinaryOperator::Eq, condition)?;
            }
            name += &format!(" WHEN {} THEN {}", condition.name, result.name);
            branches.push((condition.condition("WHEN")?, result));
        }
        let otherwise = self.exprs(otherwise, scope)?.pop();
        name.extend(otherwise.iter().map(|otherwise| format!(" ELSE {}", otherwise.name)));
        Ok(case(branches, otherwise.unwrap_or_else(Value::null), self.clock.zone)?.named(name + " END"))
    }

    /// `t.items[0].price`: the parser leaves the dotted name in the chain.
    fn access(&mut self, root: &'a Sql, mut chain: &'a [AccessExpr], scope: &Scope<'_, 'a>) -> Result<Value> {
        let mut value = if let Sql::Identifier(first) = root {
            let mut parts = vec![first];
            while let [AccessExpr::Dot(Sql::Identifier(next)), rest @ ..] = chain {
                parts.push(next);
                chain = rest;
            }
            self.resolve(&parts, scope)?
        } else {
            self.expr(root, scope)?
        };
        for step in chain {
            value = match step {
                AccessExpr::Dot(Sql::Identifier(name)) => field(&value, &name.value, self.clock.zone)?,
                AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                    let index = self.expr(index, scope)?;
                    let name = format!("{}[{}]", value.name, index.name);
                    element(&value, "subscript", index, OnError::Fail, self.clock.zone)?.named(name)
                }
                _ => return Err(refusal(excerpt(step))),
            };
        }
        Ok(value)
    }
}

pub(super) fn negated(value: Value) -> Value {
    Value::boolean(not(value.expr)).named(format!("(NOT {})", value.name))
}

fn is_in_subquery(expr: &Sql) -> bool {
    match expr {
        Sql::Nested(inner) => is_in_subquery(inner),
        _ => matches!(expr, Sql::InSubquery { .. }),
    }
}

fn negated_if(is_negated: bool, value: Value) -> Value {
    if is_negated { negated(value) } else { value }
}
