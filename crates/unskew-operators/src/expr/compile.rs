//! Chooses how each part of an expression is evaluated.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, IsNotNullExpr, IsNullExpr, Literal, NegativeExpr, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::node::Node;
use super::per_entry::PerEntry;
use super::stock::StockExpression;
use super::{can_renumber, renumber_columns};
use crate::vector::{is_integer_like, is_word};

type Expr = Arc<dyn PhysicalExpr>;

pub fn compile(expr: &Expr, schema: &SchemaRef) -> Result<Node> {
    Compiler { schema, per_entry: true }.compile(expr)
}

struct Compiler<'a> {
    schema: &'a SchemaRef,
    /// False inside an expression that is evaluated per dictionary entry already.
    per_entry: bool,
}

impl Compiler<'_> {
    fn compile(&self, expr: &Expr) -> Result<Node> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(Node::Column(column.index()));
        }
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            return Ok(Node::Constant(literal.value().clone(), None));
        }
        if let Some(node) = self.per_entry(expr)? {
            return Ok(node);
        }
        let node = if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            self.binary(binary)?
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            match lossless_shift(&cast.expr().data_type(self.schema)?, cast.cast_type()) {
                Some(digits) => self.shifted(cast.expr(), digits)?,
                None => None,
            }
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            self.case(case)?
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            Some(Node::IsNull(Box::new(self.compile(test.arg())?), true))
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            Some(Node::IsNull(Box::new(self.compile(test.arg())?), false))
        } else {
            None
        };
        node.map_or_else(|| self.stock(expr), Ok)
    }

    fn per_entry(&self, expr: &Expr) -> Result<Option<Node>> {
        if !self.per_entry || is_volatile(expr) {
            return Ok(None);
        }
        let columns: Vec<Column> = collect_columns(expr).into_iter().collect();
        let [column] = &columns[..] else { return Ok(None) };
        if !can_renumber(expr, self.schema)? {
            return Ok(None);
        }
        let alone = renumber_columns(expr, &[column.index()])?;
        let schema = Arc::new(self.schema.project(&[column.index()])?);
        Ok(Some(match (Compiler { schema: &schema, per_entry: false }).compile(&alone)? {
            Node::IsNull(input, wanted) if matches!(*input, Node::Column(_)) => {
                Node::IsNull(Box::new(Node::Column(column.index())), wanted)
            }
            Node::Column(_) => Node::Column(column.index()),
            inner => Node::PerEntry(Box::new(PerEntry::new(column.index(), inner))),
        }))
    }

    fn binary(&self, binary: &BinaryExpr) -> Result<Option<Node>> {
        use Operator::*;
        let types = (binary.left().data_type(self.schema)?, binary.right().data_type(self.schema)?);
        if let (Eq | NotEq | Lt | LtEq | Gt | GtEq, (DataType::Float64, DataType::Float64)) = (binary.op(), &types) {
            let ranked = |side| self.compile(side).map(|side| Box::new(Node::DoubleRank(Box::new(side))));
            return Ok(Some(Node::Integers(ranked(binary.left())?, *binary.op(), ranked(binary.right())?)));
        }
        let (left_shift, right_shift) = match (binary.op(), &types) {
            (Eq | NotEq | Lt | LtEq | Gt | GtEq, (left, right)) if left == right && is_integer_like(left) => (0, 0),
            (Plus | Minus | Multiply, (DataType::Int64, DataType::Int64)) => (0, 0),
            (Multiply, (DataType::Decimal128(..), DataType::Decimal128(..))) => (0, 0),
            (Plus | Minus, (DataType::Decimal128(_, left), DataType::Decimal128(_, right))) => {
                (left.max(right).abs_diff(*left), left.max(right).abs_diff(*right))
            }
            _ => return Ok(None),
        };
        let operands = self.shifted(binary.left(), left_shift)?.zip(self.shifted(binary.right(), right_shift)?);
        Ok(operands.map(|(left, right)| Node::Integers(Box::new(left), *binary.op(), Box::new(right))))
    }

    /// `expr` times ten to the power of `digits`.
    fn shifted(&self, expr: &Expr, digits: u8) -> Result<Option<Node>> {
        let node = self.compile(expr)?;
        if digits == 0 {
            return Ok(Some(node));
        }
        let factor = 10i64.checked_pow(digits.into()).map(|factor| Node::Constant(ScalarValue::from(factor), None));
        Ok(factor.map(|factor| Node::Integers(Box::new(node), Operator::Multiply, Box::new(factor))))
    }

    fn case(&self, case: &CaseExpr) -> Result<Option<Node>> {
        let result = case.data_type(self.schema)?;
        let mut branches = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
        let alike = branches.all(|branch| branch.data_type(self.schema).is_ok_and(|branch| branch == result));
        // Every branch is evaluated for every row, and each adds a level of recursion.
        const MOST_BRANCHES: usize = 16;
        if case.expr().is_some() || !alike || !is_word(&result) || case.when_then_expr().len() > MOST_BRANCHES {
            return Ok(None);
        }
        let mut node = match case.else_expr() {
            Some(otherwise) => self.compile(otherwise)?,
            None => Node::Constant(ScalarValue::Int64(None), None),
        };
        for (when, then) in case.when_then_expr().iter().rev() {
            let (condition, chosen) = (Box::new(self.compile(when)?), Box::new(self.compile(then)?));
            node = Node::Choice { condition, chosen, otherwise: Box::new(node) };
        }
        Ok(Some(node))
    }

    fn stock(&self, expr: &Expr) -> Result<Node> {
        let takes_plain_arguments = expr.is::<ScalarFunctionExpr>()
            || expr.is::<BinaryExpr>()
            || expr.is::<CastExpr>()
            || expr.is::<NotExpr>()
            || expr.is::<NegativeExpr>();
        if !takes_plain_arguments {
            return Ok(Node::Stock(StockExpression::new(expr, self.schema)));
        }
        let (mut children, mut fields, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
        for child in expr.children() {
            // Functions have faster paths for literals, and some accept nothing else.
            if collect_columns(child).is_empty() {
                children.push(Arc::clone(child));
                continue;
            }
            let field = child.return_field(self.schema)?;
            children.push(Arc::new(Column::new(field.name(), fields.len())));
            fields.push(field);
            arguments.push(self.compile(child)?);
        }
        let call = Arc::clone(expr).with_new_children(children)?;
        Ok(Node::Call(StockExpression::new(&call, &Arc::new(Schema::new(fields))), arguments))
    }
}

/// The digits by which a cast that can neither fail nor round moves the decimal point.
fn lossless_shift(from: &DataType, to: &DataType) -> Option<u8> {
    use DataType::*;
    let (from_precision, from_scale) = match (from, to) {
        (Int8, Int16 | Int32 | Int64) | (Int16, Int32 | Int64) | (Int32, Int64) => return Some(0),
        (Int8, _) => (3, 0),
        (Int16, _) => (5, 0),
        (Int32, _) => (10, 0),
        (Int64, _) => (19, 0),
        (Decimal128(precision, scale), _) => (i16::from(*precision), i16::from(*scale)),
        _ => return None,
    };
    let (Decimal128(precision, scale) | Decimal256(precision, scale)) = to else { return None };
    let shift = i16::from(*scale) - from_scale;
    u8::try_from(shift).ok().filter(|_| from_precision + shift <= i16::from(*precision))
}
