//! OVER clauses, and the plan nodes that compute them.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::utils::find_window_exprs;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, WindowFrame, WindowFrameBound, WindowFrameUnits, lit,
};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr};

use super::group::{has_window, replace};
use super::scope::{Scope, same_name};
use super::select::sort_key;
use super::{Binder, column};
use crate::error::{mistake, refusal, unknown};
use crate::functions::Window;
use crate::time::{DAY, Zone};
use crate::types::Type;
use crate::value::{Value, names};

impl<'a> Binder<'a> {
    /// The window, and how Spark prints its PARTITION BY and ORDER BY.
    pub(super) fn window(&mut self, over: &'a ast::WindowType, scope: &Scope<'_, 'a>) -> Result<(Window, String)> {
        let spec = match over {
            ast::WindowType::WindowSpec(spec) => match &spec.window_name {
                None => spec,
                Some(name)
                    if spec.partition_by.is_empty() && spec.order_by.is_empty() && spec.window_frame.is_none() =>
                {
                    named_window(name, scope.windows)?
                }
                Some(_) => return Err(refusal("adding to a named window")),
            },
            ast::WindowType::NamedWindow(name) => named_window(name, scope.windows)?,
        };
        let partition = self.exprs(&spec.partition_by, scope)?;
        let order = self.exprs(spec.order_by.iter().map(|key| &key.expr), scope)?;
        let order = order.into_iter().map(|key| self.window_key(key)).collect::<Result<Vec<_>>>()?;
        if partition.iter().chain(&order).any(|key| has_window(&key.expr)) {
            return Err(mistake("a window cannot hold another window function; use a subquery"));
        }
        let order_by = order
            .iter()
            .zip(&spec.order_by)
            .map(|(value, key)| sort_key(value, &key.options))
            .collect::<Result<Vec<_>>>()?;

        let mut name = String::new();
        if !partition.is_empty() {
            name += &format!("PARTITION BY {} ", names(&partition));
        }
        for (index, (value, sort)) in order.iter().zip(&order_by).enumerate() {
            let (direction, nulls) =
                (if sort.asc { "ASC" } else { "DESC" }, if sort.nulls_first { "FIRST" } else { "LAST" });
            let (start, end) =
                (if index == 0 { "ORDER BY " } else { "" }, if index + 1 < order.len() { ", " } else { " " });
            name += &format!("{start}{} {direction} NULLS {nulls}{end}", value.name);
        }
        let (frame, frame_name) = match &spec.window_frame {
            Some(frame) => self.frame(frame, &order)?,
            None => {
                let frame = WindowFrame::new((!order.is_empty()).then_some(false));
                (frame.clone(), frame.to_string())
            }
        };
        let partition_by = partition.iter().map(Value::key).collect::<Result<_>>()?;
        Ok((Window { partition_by, order_by, frame, has_written_frame: spec.window_frame.is_some(), frame_name }, name))
    }

    /// DataFusion's RANGE frames cannot order by intervals or bytes.
    fn window_key(&self, key: Value) -> Result<Value> {
        match key.ty {
            Type::Interval(_) => Ok(key.with_expr(
                Value::kernel("interval_count", [key.expr.clone(), lit(1_i64)], Type::Long, self.clock.zone)?.expr,
            )),
            Type::Binary => Err(refusal("a window that is ordered by BINARY")),
            _ => Ok(key),
        }
    }

    fn frame(&mut self, frame: &'a ast::WindowFrame, order: &[Value]) -> Result<(WindowFrame, String)> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow));
        let is_whole = matches!((start, end), (Preceding(None), Following(None)));
        let units = match frame.units {
            ast::WindowFrameUnits::Groups => return Err(refusal("a GROUPS frame")),
            ast::WindowFrameUnits::Range if order.is_empty() && !is_whole => {
                return Err(mistake("a RANGE frame needs an ORDER BY"));
            }
            ast::WindowFrameUnits::Range if !is_whole => WindowFrameUnits::Range,
            _ => WindowFrameUnits::Rows,
        };
        let mut bound = |bound: &'a ast::WindowFrameBound| {
            let (offset, word) = match bound {
                CurrentRow => return Ok((WindowFrameBound::CurrentRow, "CURRENT ROW".to_string())),
                Preceding(offset) => (offset, "PRECEDING"),
                Following(offset) => (offset, "FOLLOWING"),
            };
            let (distance, name) = match self.exprs(offset.as_deref(), &Scope::of(&[]))?.pop() {
                None => (ScalarValue::UInt64(None), format!("UNBOUNDED {word}")),
                Some(offset) => {
                    let is_cast = units == WindowFrameUnits::Range
                        && order.iter().any(|key| key.ty.is_number() && key.ty != offset.ty);
                    let name = match word {
                        "PRECEDING" if is_cast => format!("(- {}) FOLLOWING", offset.name),
                        _ => format!("{} {word}", offset.name),
                    };
                    (self.distance(offset, units, order)?, name)
                }
            };
            let place = if word == "PRECEDING" { WindowFrameBound::Preceding } else { WindowFrameBound::Following };
            Ok::<_, datafusion::error::DataFusionError>((place(distance), name))
        };
        let ((start, start_name), (end, end_name)) = (bound(start)?, bound(end)?);
        if !is_forward(&start, &end) {
            return Err(mistake(format!("a window frame cannot start at {start_name} and end at {end_name}")));
        }
        Ok((WindowFrame::new_bounds(units, start, end), format!("{} BETWEEN {start_name} AND {end_name}", frame.units)))
    }

    /// A frame's offset, in the type that DataFusion adds to the order key.
    fn distance(&self, offset: Value, units: WindowFrameUnits, order: &[Value]) -> Result<ScalarValue> {
        let unfit = refusal(format!("the frame offset `{}` with this ORDER BY and time zone", offset.name));
        let calendar = |months, days: i64, micros: i64| {
            let interval = IntervalMonthDayNano::new(months, days.try_into().ok()?, micros * 1000);
            Some(ScalarValue::IntervalMonthDayNano(Some(interval)))
        };
        let is_negative =
            |constant: &ScalarValue| ScalarValue::new_zero(&constant.data_type()).is_ok_and(|zero| *constant < zero);
        // DataFusion misplaces a calendar step that lands in a change of the clocks.
        let has_calendar =
            |ty: Type| ty.is_datetime() && (ty != Type::Timestamp || matches!(self.clock.zone, Zone::Fixed(_)));
        let distance = match (offset.constant().filter(|constant| !constant.is_null() && !is_negative(constant)), order)
        {
            (None, _) => None,
            _ if units == WindowFrameUnits::Rows => {
                offset.constant_integer().map(|rows| ScalarValue::UInt64(Some(rows as u64)))
            }
            (Some(constant), [key]) => match (key.ty, constant) {
                (Type::Date, &ScalarValue::Int32(Some(days))) => calendar(0, days.into(), 0),
                (ty, &ScalarValue::IntervalYearMonth(Some(months))) if has_calendar(ty) => calendar(months, 0, 0),
                (ty, &ScalarValue::DurationMicrosecond(Some(micros)))
                    if (has_calendar(ty) || (ty == Type::Timestamp && micros < DAY))
                        && (ty != Type::Date || micros % DAY == 0) =>
                {
                    calendar(0, micros / DAY, micros % DAY)
                }
                (ty, _) if ty.is_number() && offset.ty.is_number() => {
                    offset.clone().cast(ty, self.clock.zone)?.constant().cloned()
                }
                _ => None,
            },
            _ => None,
        };
        distance.ok_or(unfit)
    }

    /// Adds one node for each distinct partitioning and order, and rewrites `exprs` to read their output.
    pub(super) fn compute_windows(&mut self, mut plan: LogicalPlan, exprs: Vec<&mut Expr>) -> Result<LogicalPlan> {
        let keys = |expr: &Expr| match expr {
            Expr::WindowFunction(call) => Some((call.params.partition_by.clone(), call.params.order_by.clone())),
            _ => None,
        };
        let mut windows = find_window_exprs(exprs.iter().map(|expr| &**expr));
        let mut computed = Vec::new();
        while let Some(shared) = windows.first().map(keys) {
            let mut node = Vec::new();
            for window in windows.extract_if(.., |window| keys(window) == shared) {
                let name = self.fresh_name("window");
                node.push(window.clone().alias(&name));
                computed.push((window, column(name)));
            }
            plan = LogicalPlanBuilder::from(plan).window(node)?.build()?;
        }
        for expr in exprs.into_iter().filter(|_| !computed.is_empty()) {
            *expr = replace(expr.clone(), &computed)?;
        }
        Ok(plan)
    }
}

fn named_window<'a>(name: &ast::Ident, windows: &'a [ast::NamedWindowDefinition]) -> Result<&'a ast::WindowSpec> {
    match windows.iter().find(|window| same_name(&window.0.value, &name.value)).map(|window| &window.1) {
        Some(NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => Ok(spec),
        Some(_) => Err(refusal("a named window that refers to another")),
        None => Err(unknown("window", &name.value, windows.iter().map(|window| window.0.value.as_str()))),
    }
}

fn is_forward(start: &WindowFrameBound, end: &WindowFrameBound) -> bool {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    match (start, end) {
        (Following(bound), _) | (_, Preceding(bound)) if bound.is_null() => false,
        (Preceding(bound), _) | (_, Following(bound)) if bound.is_null() => true,
        (Preceding(start), Preceding(end)) => start >= end,
        (Following(start), Following(end)) => start <= end,
        (CurrentRow | Following(_), Preceding(_)) | (Following(_), CurrentRow) => false,
        _ => true,
    }
}
