//! Function calls, in ordinary syntax and in keyword syntax such as `TRIM(BOTH 'x' FROM s)`.

use datafusion::error::Result;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{self, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned};

use super::group::{has_aggregate, has_window};
use super::scope::Scope;
use super::{Binder, refuse_any};
use crate::error::{at, excerpt, mistake, refusal, unknown};
use crate::functions::{self, Call, Function, Kind, function_names};
use crate::types::Type;
use crate::value::Value;

/// With three arguments, the first is a bare word such as DAY.
const TAKE_A_UNIT: [&str; 6] = ["timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff"];
const TAKE_IGNORE_NULLS: [&str; 8] =
    ["first", "first_value", "last", "last_value", "any_value", "nth_value", "lag", "lead"];

fn find(name: &str) -> Result<(Kind, &'static Function)> {
    functions::find(name).ok_or_else(|| unknown("or unsupported function", name, function_names()))
}

impl<'a> Binder<'a> {
    pub(super) fn call_with(&self, name: &str, args: Vec<Value>) -> Result<Value> {
        Call::new(name, args, self.clock).build(find(name)?.1)
    }

    pub(super) fn call_by_name(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'a Sql>,
        scope: &Scope<'_, 'a>,
    ) -> Result<Value> {
        let args = self.exprs(args, scope)?;
        self.call_with(name, args)
    }

    pub(super) fn keyword_call(&mut self, expr: &'a Sql, scope: &Scope<'_, 'a>) -> Result<Option<Value>> {
        let value = match expr {
            Sql::Extract { field, expr, syntax: ast::ExtractSyntax::From } => {
                let source = self.expr(expr, scope)?;
                self.call_with("extract", vec![Value::text(&field.to_string()), source])
            }
            Sql::Position { expr, r#in } => self.call_by_name("locate", [expr.as_ref(), r#in], scope),
            Sql::Substring { expr, substring_from: Some(from), substring_for, shorthand, special } => {
                let name = if *shorthand && *special { "substr" } else { "substring" };
                self.call_by_name(name, [expr.as_ref(), from].into_iter().chain(substring_for.as_deref()), scope)
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call_by_name(name, trim_what.as_deref().into_iter().chain([expr.as_ref()]), scope)
            }
            _ => return Ok(None),
        };
        value.map(Some)
    }

    pub(super) fn arguments(&mut self, args: &'a [FunctionArg], scope: &Scope<'_, 'a>) -> Result<Vec<Value>> {
        let bind = |arg: &'a FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr, scope),
            _ => Err(refusal(format!("the argument {}", excerpt(arg)))),
        };
        args.iter().map(bind).collect()
    }

    pub(super) fn function(&mut self, function: &'a ast::Function, scope: &Scope<'_, 'a>) -> Result<Value> {
        let ast::Function { name, uses_odbc_syntax, parameters, args, filter, null_treatment, over, within_group } =
            function;
        let span = name.span();
        let name = match name.0.as_slice() {
            [ast::ObjectNamePart::Identifier(name)] => name.value.to_lowercase(),
            _ => name.to_string(),
        };
        let (kind, definition) = find(&name).map_err(|error| at(error, span))?;
        let (args, distinct, has_clauses) = match args {
            FunctionArguments::None => (&[][..], false, false),
            FunctionArguments::List(list) => (
                list.args.as_slice(),
                list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct),
                !list.clauses.is_empty(),
            ),
            FunctionArguments::Subquery(_) => return Err(refusal(excerpt(function))),
        };
        refuse_any([
            (*uses_odbc_syntax || *parameters != FunctionArguments::None || has_clauses, &excerpt(&function.args)),
            (!within_group.is_empty(), "WITHIN GROUP"),
            (kind == Kind::Scalar && over.is_some(), &format!("OVER after `{name}`")),
            (distinct && (kind != Kind::Aggregate || over.is_some()), &format!("DISTINCT in this call of `{name}`")),
            (
                filter.is_some() && (kind != Kind::Aggregate || over.is_some()),
                &format!("FILTER after this call of `{name}`"),
            ),
            (
                null_treatment.is_some() && !TAKE_IGNORE_NULLS.contains(&name.as_str()),
                &format!("IGNORE NULLS after `{name}`"),
            ),
        ])?;

        let is_grouped = kind == Kind::Aggregate && over.is_none();
        // Aggregates and windows read the input, where the aliases of the select list do not exist.
        let inner = if kind == Kind::Scalar { *scope } else { scope.without_aliases() };
        let args = match args {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !distinct => {
                vec![Value::new(lit(1_i64), Type::Long).named("1")]
            }
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(Sql::Identifier(unit))), rest @ ..]
                if rest.len() == 2 && TAKE_A_UNIT.contains(&name.as_str()) =>
            {
                [vec![Value::text(&unit.value)], self.arguments(rest, &inner)?].concat()
            }
            _ => self.arguments(args, &inner)?,
        };
        let is_nested = |arg: &Value| has_window(&arg.expr) || (is_grouped && has_aggregate(&arg.expr));
        if kind != Kind::Scalar && args.iter().any(is_nested) {
            return Err(mistake(format!("`{name}` cannot hold another aggregate or window function; use a subquery")));
        }

        let mut call = Call::new(&name, args, self.clock);
        call.distinct = distinct;
        call.ignores_nulls = *null_treatment == Some(ast::NullTreatment::IgnoreNulls);
        call.site = (span.start.line << 32 | span.start.column) as i64;
        let mut suffix = String::new();
        if let Some(filter) = filter {
            let condition = self.row_value(filter, &inner, "FILTER")?;
            suffix = format!(" FILTER (WHERE {})", condition.name);
            call.filter = Some(condition.condition("FILTER")?);
        }
        if let Some(over) = over {
            let (window, keys) = self.window(over, &inner)?;
            call.window = Some(window);
            suffix = format!(" OVER ({keys}");
        }
        let mut value = call.build(definition)?;
        value.name += &suffix;
        value.name.extend(call.window.map(|window| window.frame_name + ")"));
        Ok(value)
    }
}
