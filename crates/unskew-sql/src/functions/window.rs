//! The functions that exist only over a window.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::{NullTreatment, Sort, WindowFunction};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFunctionDefinition, WindowUDF, cast, lit};

use super::conditional::case;
use super::{Call, Function, function};
use crate::error::{mistake, refusal};
use crate::types::Type::{self, *};
use crate::value::{Value, names};

const ROWS_SO_FAR: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

pub(super) const FUNCTIONS: &[Function] = &[
    function("row_number", 0..=0, |c| ranking(c, row_number::row_number_udwf(), vec![], Int)),
    function("rank", 0..=0, |c| ranking(c.show_upper(), rank::rank_udwf(), vec![], Int)),
    function("dense_rank", 0..=0, |c| ranking(c.show_upper(), rank::dense_rank_udwf(), vec![], Int)),
    function("percent_rank", 0..=0, |c| ranking(c.show_upper(), rank::percent_rank_udwf(), vec![], Double)),
    function("cume_dist", 0..=0, |c| {
        let window = c.own_frame("RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW")?;
        Ok(Value::new(window.apply(cume_dist::cume_dist_udwf(), vec![], false), Double))
    }),
    function("ntile", 1..=1, |c| {
        let buckets = positive(c, 0)?;
        ranking(c, ntile::ntile_udwf(), vec![buckets], Int)
    }),
    function("lag lead", 1..=3, neighbour),
    function("nth_value", 2..=2, |c| {
        let args = vec![c.args[0].expr.clone(), positive(c, 1)?];
        let ignores_nulls = c.ignores_nulls;
        c.shown = ignores_nulls.then(|| format!("nth_value({}) ignore nulls", names(&c.args)));
        let picked = c.ordered_window()?.apply(nth_value::nth_value_udwf(), args, ignores_nulls);
        Ok(c.args[0].with_expr(picked))
    }),
];

#[derive(Clone)]
pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub frame: WindowFrame,
    pub has_written_frame: bool,
    /// How Spark prints the frame.
    pub frame_name: String,
}

impl Window {
    pub(super) fn apply(
        &self,
        function: impl Into<WindowFunctionDefinition>,
        args: Vec<Expr>,
        ignores_nulls: bool,
    ) -> Expr {
        let mut call = WindowFunction::new(function, args);
        call.params.partition_by = self.partition_by.clone();
        call.params.order_by = self.order_by.clone();
        call.params.window_frame = self.frame.clone();
        call.params.null_treatment = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        call.into()
    }
}

impl Call {
    fn ordered_window(&mut self) -> Result<&mut Window> {
        let window = self.window.as_mut().filter(|window| !window.order_by.is_empty());
        window.ok_or_else(|| mistake(format!("`{}` needs OVER with an ORDER BY", self.name)))
    }

    /// The window of a function that has a frame of its own.
    fn own_frame(&mut self, frame_name: &str) -> Result<Window> {
        let message = format!("`{}` cannot have a window frame", self.name);
        let window = self.ordered_window()?;
        if window.has_written_frame && window.frame_name != frame_name {
            return Err(mistake(message));
        }
        window.frame = WindowFrame::new(Some(frame_name.starts_with("ROWS")));
        window.frame_name = frame_name.into();
        Ok(window.clone())
    }
}

fn positive(call: &Call, index: usize) -> Result<Expr> {
    match call.constant_int(index)? {
        number @ 1.. => Ok(lit(i64::from(number))),
        number => Err(mistake(format!("`{}` needs a positive number, not {number}", call.name))),
    }
}

fn ranking(call: &mut Call, function: Arc<WindowUDF>, args: Vec<Expr>, ty: Type) -> Result<Value> {
    let rank = call.own_frame(ROWS_SO_FAR)?.apply(function, args, false);
    Ok(Value::new(if ty == Int { cast(rank, ty.arrow(call.zone)) } else { rank }, ty))
}

fn neighbour(call: &mut Call) -> Result<Value> {
    let offset = i64::from(call.or_default(1, Value::int(1)).or_default(2, Value::null()).constant_int(1)?);
    let ahead = if call.name == "lead" { offset } else { -offset };
    let window = call.own_frame(&format!("ROWS BETWEEN {ahead} FOLLOWING AND {ahead} FOLLOWING"))?;
    let function = if ahead > 0 { lead_lag::lead_udwf() } else { lead_lag::lag_udwf() };
    let (value, ignores_nulls) = (&call.args[0], call.ignores_nulls);
    if ahead == 0 {
        return Ok(value.clone());
    }
    let shifted = |expr, default: Option<&ScalarValue>| {
        let args = [expr, lit(ahead.abs())].into_iter().chain(default.cloned().map(lit));
        window.apply(function.clone(), args.collect(), ignores_nulls)
    };
    if call.ty(2) == Null {
        return Ok(value.with_expr(shifted(value.expr.clone(), None)));
    }
    let default = call.arg(2, value.ty)?;
    match default.constant() {
        Some(constant) => Ok(value.with_expr(shifted(value.expr.clone(), Some(constant)))),
        None if ignores_nulls => Err(refusal(format!("`{}` with IGNORE NULLS and a default that varies", call.name))),
        // The stock function takes only a constant default, so ask it whether the other row exists.
        None => {
            let is_outside = shifted(value.expr.clone().is_null(), None).is_null();
            case(vec![(is_outside, default)], value.with_expr(shifted(value.expr.clone(), None)), call.zone)
        }
    }
}
