//! Hints: Spark's `BROADCAST` and Databricks' `SKEW`.
//!
//! ```sql
//! SELECT /*+ BROADCAST(m), SKEW('t', 'account_id', (1, 2)) */ ...
//! ```
//!
//! A hint leaves the plan as it is. It is kept beside the plan, and finds its relation again by the scans in it, which
//! outlive any optimisation. One that cannot be followed becomes a notice, never an error.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::sql::sqlparser::ast::{self, TableFactor, UnaryOperator};
use unskew_core::KeyValue;

use super::Binder;
use super::scope::{Relation, same_name};
use crate::error::excerpt;
use crate::syntax::parse_hints;

/// The hints of one query.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub hints: Vec<Hint>,
    /// About the hints that were left out.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Hint {
    /// Its name and its relation, as in `BROADCAST(m)`.
    pub label: String,
    pub scans: Vec<ScanId>,
    pub kind: HintKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HintKind {
    Broadcast,
    /// Columns as the plan names them, and for each hot key one value for each column. Either may be empty.
    Skew {
        columns: Vec<String>,
        values: Vec<Vec<KeyValue>>,
    },
}

/// One mention of a table in a plan. The two sides of a self-join have different ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanId(usize);

impl ScanId {
    /// The scans of `plan`, without those of its subqueries.
    pub fn all_in(plan: &LogicalPlan) -> Vec<Self> {
        let mut scans = Vec::new();
        let _ = plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push(Self(Arc::<dyn TableSource>::as_ptr(&scan.source).addr()));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        scans
    }
}

/// Something in a FROM clause that a hint can name.
pub(super) struct Nameable {
    alias: Option<String>,
    table: Option<String>,
    depth: usize,
    relation: Relation,
}

impl Binder<'_> {
    /// Makes `relation` known to the hints of the SELECTs round it.
    pub(super) fn offer_to_hints(&mut self, factor: &TableFactor, relation: &Relation) {
        let Some(nameable) = &mut self.nameable else { return };
        let (alias, table) = match factor {
            TableFactor::Table { name, alias, .. } => (alias, name.0.last().and_then(|part| part.as_ident())),
            TableFactor::Derived { alias, .. } | TableFactor::NestedJoin { alias, .. } => (alias, None),
            _ => return,
        };
        let (alias, table) =
            (alias.as_ref().map(|alias| alias.name.value.clone()), table.map(|name| name.value.clone()));
        nameable.push(Nameable { alias, table, depth: self.query_depth, relation: relation.clone() });
    }

    /// Starts to collect relations if `select` has hints, and says where its own begin.
    pub(super) fn expect_hints(&mut self, select: &ast::Select) -> usize {
        if select.optimizer_hints.is_empty() { 0 } else { self.nameable.get_or_insert_default().len() }
    }

    pub(super) fn bind_hints(&mut self, select: &ast::Select, from: &Relation, first_nameable: usize) {
        for comment in &select.optimizer_hints {
            let nameable = &self.nameable.as_deref().unwrap_or_default()[first_nameable..];
            let Some(calls) = parse_hints(&comment.text) else {
                self.hints.ignore(&excerpt(&comment.text), "it cannot be read");
                continue;
            };
            for (name, args) in calls {
                let is_broadcast = ["BROADCAST", "BROADCASTJOIN", "MAPJOIN"].contains(&name.as_str());
                match &args[..] {
                    [] if is_broadcast => self.hints.add(name, from, HintKind::Broadcast),
                    tables if is_broadcast => {
                        tables
                            .iter()
                            .for_each(|table| self.hints.bind(&name, table, nameable, |_| Ok(HintKind::Broadcast)));
                    }
                    [table, rest @ ..] if name == "SKEW" => {
                        self.hints.bind(&name, table, nameable, |relation| skew(relation, rest))
                    }
                    [] if name == "SKEW" => self.hints.ignore(&name, "it names no table"),
                    _ => self.hints.ignore(&name, "only BROADCAST and SKEW have an effect"),
                }
            }
        }
    }
}

impl Hints {
    pub fn ignore(&mut self, hint: &str, why: &str) {
        let notice = format!("The hint {hint} is ignored: {why}.");
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    fn add(&mut self, label: String, relation: &Relation, kind: HintKind) {
        self.hints.push(Hint { label, scans: ScanId::all_in(&relation.plan), kind });
    }

    fn bind(
        &mut self,
        hint: &str,
        table: &ast::Expr,
        nameable: &[Nameable],
        kind: impl Fn(&Relation) -> Result<HintKind, String>,
    ) {
        let name = name_in(table).map_or_else(|| excerpt(table), str::to_owned);
        let label = format!("{hint}({name})");
        // The nearest query wins, and within it an alias wins over a table's name.
        let rank = |candidate: &Nameable| {
            let is_named = |own: &Option<String>| own.as_deref().is_some_and(|own| same_name(own, &name));
            [&candidate.alias, &candidate.table].into_iter().position(is_named).map(|place| (candidate.depth, place))
        };
        let Some(best) = nameable.iter().filter_map(rank).min() else {
            return self.ignore(&label, "its SELECT has no such table or alias");
        };
        for Nameable { relation, .. } in nameable.iter().filter(|candidate| rank(candidate) == Some(best)) {
            match kind(relation) {
                Ok(kind) => self.add(label.clone(), relation, kind),
                Err(why) => self.ignore(&label, &why),
            }
        }
    }
}

/// `args` are the columns and the values, each one item or a list in parentheses.
fn skew(relation: &Relation, args: &[ast::Expr]) -> Result<HintKind, String> {
    let column = |name: &ast::Expr| {
        let is_named = |own: &str| name_in(name).is_some_and(|name| same_name(own, name));
        let value = relation.columns.iter().map(|column| &column.value).find(|value| is_named(&value.name));
        let value = value.ok_or_else(|| format!("the table has no column {}", excerpt(name)))?;
        Ok(value.expr.column_refs().into_iter().min().map_or(&value.name, |column| &column.name).clone())
    };
    let columns: Vec<_> = args.first().map_or(&[][..], items).iter().map(column).collect::<Result<_, String>>()?;
    let keys = match args.get(1..).unwrap_or_default() {
        [] => &[],
        // `(0, 1001)` is one key of two columns, and `((0, 1001), (1, 1002))` is two.
        [one] if columns.len() > 1 && items(one).iter().all(|item| items(item).len() == 1) => &args[1..],
        [list] => items(list),
        _ => return Err("it takes a table, its columns and their values".to_owned()),
    };
    let key = |key: &ast::Expr| match items(key) {
        values if values.len() == columns.len() => values.iter().map(key_value).collect(),
        _ => Err(format!("{} is not one value for each column", excerpt(key))),
    };
    let values = keys.iter().map(key).collect::<Result<_, String>>()?;
    Ok(HintKind::Skew { columns, values })
}

fn items(list: &ast::Expr) -> &[ast::Expr] {
    match list {
        ast::Expr::Tuple(items) => items,
        ast::Expr::Nested(item) => std::slice::from_ref(item),
        item => std::slice::from_ref(item),
    }
}

/// A name, bare or as a string. Of a qualified one, the last part.
fn name_in(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Identifier(name) => Some(&name.value),
        ast::Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(name), .. }) => Some(name),
        _ => None,
    }
}

/// The planner casts the value to the key's type, so a decimal or a date stays text.
fn key_value(expr: &ast::Expr) -> Result<KeyValue, String> {
    let no_constant = || format!("{} is not a constant", excerpt(expr));
    let (sign, constant) = match expr {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", expr.as_ref()),
        ast::Expr::Prefixed { value, .. } => ("", value.as_ref()),
        other => ("", other),
    };
    let ast::Expr::Value(constant) = constant else { return Err(no_constant()) };
    match (sign, &constant.value) {
        (_, ast::Value::Number(digits, _)) => {
            let text = format!("{sign}{}", digits.trim_end_matches(char::is_alphabetic));
            Ok(text.parse().map_or(KeyValue::Text(text), KeyValue::Integer))
        }
        ("", ast::Value::SingleQuotedString(text)) => Ok(KeyValue::Text(text.clone())),
        ("", ast::Value::Boolean(boolean)) => Ok(KeyValue::Boolean(*boolean)),
        ("", ast::Value::Null) => Ok(KeyValue::Null),
        _ => Err(no_constant()),
    }
}
