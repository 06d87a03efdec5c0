//! The names that an expression can see.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;

use super::Binder;
use crate::error::{mistake, refusal, unknown};
use crate::functions::collection::field;
use crate::value::Value;

#[derive(Clone)]
pub struct Named {
    pub table: Option<String>,
    pub value: Value,
    /// A key of a USING join, which only its table's name reaches.
    pub is_hidden: bool,
}

impl Named {
    pub fn new(value: Value) -> Self {
        Self { table: None, value, is_hidden: false }
    }

    pub fn is_in(&self, table: &str) -> bool {
        self.table.as_deref().is_some_and(|own| same_name(own, table))
    }
}

/// A plan, and the columns that SQL sees in it.
#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

impl Relation {
    pub fn values(&self) -> Vec<Value> {
        self.columns.iter().filter(|column| !column.is_hidden).map(|column| column.value.clone()).collect()
    }

    pub fn aliased(mut self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        self.columns.retain(|column| !column.is_hidden);
        if !alias.columns.is_empty() && alias.columns.len() != self.columns.len() {
            let (name, named, real) = (&alias.name.value, alias.columns.len(), self.columns.len());
            return Err(mistake(format!("`{name}` names {named} columns, but its table has {real}")));
        }
        for (column, renamed) in self.columns.iter_mut().zip(&alias.columns) {
            column.value.name = renamed.name.value.clone();
        }
        for column in &mut self.columns {
            column.table = Some(alias.name.value.clone());
        }
        Ok(self)
    }
}

/// Which wins when a name is both a column of the input and an alias of the select list.
#[derive(Clone, Copy)]
pub enum Prefer<'s> {
    Columns,
    /// In ORDER BY.
    Aliases,
    /// In HAVING: a column wins only if it is one of these keys.
    Keys(&'s [Expr]),
    /// In an aggregate in ORDER BY: Spark rejects a column that one of these aliases hides.
    Unhidden(&'s [Value]),
}

#[derive(Clone, Copy)]
pub struct Scope<'s, 'a> {
    pub columns: &'s [Named],
    pub aliases: &'s [Value],
    pub prefer: Prefer<'s>,
    pub windows: &'a [ast::NamedWindowDefinition],
    /// Whether the columns of the enclosing query may be used.
    pub correlates: bool,
    /// Whether an odd number of NOTs stand above, with only AND and OR between.
    pub is_under_not: bool,
}

impl<'s> Scope<'s, '_> {
    pub fn of(columns: &'s [Named]) -> Self {
        Self { columns, aliases: &[], prefer: Prefer::Columns, windows: &[], correlates: false, is_under_not: false }
    }

    pub fn without_aliases(&self) -> Self {
        let prefer =
            if matches!(self.prefer, Prefer::Aliases) { Prefer::Unhidden(self.aliases) } else { Prefer::Columns };
        Self { aliases: &[], prefer, ..*self }
    }
}

pub fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// The one value with this name, spelled as it was asked for.
pub fn only<'v>(values: impl IntoIterator<Item = &'v Value>, name: &str) -> Result<Option<Value>> {
    let mut found = values.into_iter().filter(|value| same_name(&value.name, name));
    let Some(first) = found.next() else { return Ok(None) };
    if found.any(|other| other.expr != first.expr) {
        return Err(mistake(format!("the name `{name}` is ambiguous: more than one column has it")));
    }
    Ok(Some(first.with_expr(first.expr.clone()).named(name)))
}

/// The column that a dotted name starts with, and the struct fields that follow it.
fn find<'n>(columns: &[Named], parts: &'n [&'n ast::Ident]) -> Result<Option<(Value, &'n [&'n ast::Ident])>> {
    if let [table, name, fields @ ..] = parts
        && let Some(value) = only(columns.iter().filter(|c| c.is_in(&table.value)).map(|c| &c.value), &name.value)?
    {
        return Ok(Some((value, fields)));
    }
    let visible = columns.iter().filter(|c| !c.is_hidden);
    Ok(only(visible.map(|column| &column.value), &parts[0].value)?.map(|value| (value, &parts[1..])))
}

impl Binder<'_> {
    pub(super) fn resolve(&mut self, parts: &[&ast::Ident], scope: &Scope) -> Result<Value> {
        let alias = || -> Result<_> {
            let found = if let [name] = parts { only(scope.aliases, &name.value)? } else { None };
            let spelled = |value: Value| match scope.prefer {
                Prefer::Columns => format!("lateralAliasReference({})", value.name),
                _ => value.name,
            };
            Ok(found.map(|value| (value.clone().named(spelled(value)), &parts[1..])))
        };
        let mut found = match scope.prefer {
            Prefer::Aliases => alias()?,
            Prefer::Keys(keys) => match find(scope.columns, parts) {
                Ok(Some(column)) if keys.contains(&column.0.expr) => Some(column),
                _ => alias()?,
            },
            Prefer::Unhidden(aliases) => match (parts, find(scope.columns, parts)?) {
                ([name], Some((column, _)))
                    if only(aliases, &name.value)?.is_some_and(|alias| alias.expr != column.expr) =>
                {
                    return Err(mistake(format!(
                        "in ORDER BY, `{}` means the alias, which cannot be aggregated",
                        name.value
                    )));
                }
                (_, column) => column,
            },
            Prefer::Columns => None,
        };
        if found.is_none() {
            found = find(scope.columns, parts)?.map_or_else(alias, |column| Ok(Some(column)))?;
        }
        let dotted = || parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        for (level, columns) in self.outer.iter().rev().enumerate() {
            if found.is_none() {
                found = find(columns, parts)?;
                self.outer_uses.extend(found.iter().map(|(value, _)| value.name.clone()));
                if found.is_some() && (level > 0 || !scope.correlates) {
                    let name = dotted();
                    return Err(refusal(format!(
                        "using the outer column `{name}` anywhere but in the WHERE of a plain subquery"
                    )));
                }
            }
        }
        let Some((value, fields)) = found else {
            let spelled = |column: &Named| match &column.table {
                Some(table) if parts.len() > 1 => format!("{table}.{}", column.value.name),
                _ => column.value.name.clone(),
            };
            let known: Vec<_> =
                scope.columns.iter().map(spelled).chain(scope.aliases.iter().map(|a| a.name.clone())).collect();
            return Err(unknown("column", &dotted(), known.iter().map(String::as_str)));
        };
        fields.iter().try_fold(value, |parent, name| field(&parent, &name.value, self.clock.zone))
    }
}
