//! Turns the decision on a join into a union of stock joins, each over its own keys.
//!
//! A join can tell that a row has no partner only if that row is on one task. So where the rows of a preserved side
//! are copied, the join emits only their matches, and another branch finds those that matched nowhere:
//!
//! ```sql
//! l FULL JOIN r ON l.k = r.k AND l.x > r.y    -- for keys whose rows of r are copied, is
//! l LEFT JOIN r ON ...
//! UNION ALL
//! SELECT NULL, r.* FROM r LEFT ANTI JOIN (SELECT DISTINCT r.k, r.y FROM l JOIN r ON ...) m ON r.k <=> m.k AND r.y <=> m.y
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, Join, LogicalPlan, Projection, SubqueryAlias, Union, cast, lit,
};
use unskew_core::decide::{Grid, JoinDecision, NullRoute, Route, Side};

use super::functions::{UNMATCHABLE, fence_as, fingerprint};
use super::profile::{Key, Profile, condition_columns};
use super::repeat::last_column;
use super::salt::{SaltedKey, add_salt};
use crate::plan::fresh_name;
use crate::plan::join_mark::JoinMark;
use crate::plan::lineage::{input, is_preserved, keys, output_sides};

/// One input, ready for the fix.
pub(super) struct Input {
    /// It has the columns of the join's input, and may have more.
    pub(super) plan: LogicalPlan,
    pub(super) spread_by: Vec<Expr>,
}

/// How the rows of some keys meet.
enum Meeting<'a> {
    Broadcast(Side),
    Shuffle(Vec<&'a SaltedKey>),
}

/// Rows of the join's output. `None` stands for a column of NULLs.
struct Branch {
    plan: LogicalPlan,
    columns: Vec<Option<Expr>>,
}

pub(super) struct Rendering<'a> {
    pub(super) join: &'a Join,
    pub(super) decision: &'a JoinDecision,
    pub(super) profile: &'a Profile,
    pub(super) left: Input,
    pub(super) right: Input,
    pub(super) build: Side,
    pub(super) broadcast_limit: u64,
    pub(super) names: &'a mut usize,
}

/// Whether the rendered plan holds an input more than once.
pub(super) fn repeats_inputs(join: &Join, decision: &JoinDecision) -> bool {
    let is_apart = |route: &Route| match route {
        Route::Plain => false,
        Route::Isolate { .. } => true,
        Route::Spread(grid) => {
            Side::BOTH.into_iter().any(|side| grid.copies(side) && is_preserved(join.join_type, side))
        }
    };
    decision.keys.iter().any(|key| is_apart(&key.route))
        || decision.nulls.iter().any(|nulls| nulls.route == NullRoute::Bypass)
}

impl Rendering<'_> {
    pub(super) fn render(mut self) -> Result<LogicalPlan> {
        let salted = self.salted_keys()?;
        let (apart, with_cold_keys): (Vec<_>, Vec<_>) =
            salted.iter().partition(|key| Side::BOTH.into_iter().any(|side| key.copies(side) && self.preserves(side)));
        let mut parts = vec![(apart.iter().map(|key| key.fingerprint).collect(), Meeting::Shuffle(apart))];
        parts.extend(Side::BOTH.map(|stays| (self.isolated_keys(stays), Meeting::Broadcast(stays.other()))));
        parts.retain(|(keys, _): &(Vec<u64>, _)| !keys.is_empty());

        let elsewhere: Vec<u64> = parts.iter().flat_map(|(keys, _)| keys).copied().collect();
        let mut branches = vec![self.cold_branch(&elsewhere, with_cold_keys)?];
        for (keys, meeting) in &parts {
            branches.extend(self.hot_branches(keys, meeting)?);
        }
        for side in Side::BOTH.into_iter().filter(|side| self.decision.null_route(*side) == NullRoute::Bypass) {
            branches.push(self.unmatched(side, self.rows_of(side, &[UNMATCHABLE], false)?));
        }
        self.union(branches)
    }

    fn input(&self, side: Side) -> &Input {
        side.pick(&self.left, &self.right)
    }

    fn preserves(&self, side: Side) -> bool {
        is_preserved(self.join.join_type, side)
    }

    fn fingerprint(&self, side: Side) -> Expr {
        fingerprint(keys(self.join, side), self.join.null_equality)
    }

    fn isolated_keys(&self, stays: Side) -> Vec<u64> {
        let keys = self.decision.keys.iter().zip(&self.profile.keys);
        keys.filter(|(routed, _)| routed.route == Route::Isolate { stays }).map(|(_, key)| key.fingerprint).collect()
    }

    fn salted_keys(&self) -> Result<Vec<SaltedKey>> {
        let salt = |(route, key): (&Route, &Key)| match route {
            Route::Spread(grid) => {
                Some(SaltedKey::new(key.fingerprint, &key.columns, grid.clone(), self.profile.facts.tasks))
            }
            Route::Plain | Route::Isolate { .. } => None,
        };
        self.decision.keys.iter().map(|key| &key.route).zip(&self.profile.keys).filter_map(salt).collect()
    }

    /// NULL keys over all tasks. They have no partners, so nothing is copied for them.
    fn scattered_nulls(&self, side: Side) -> Result<Option<SaltedKey>> {
        if self.decision.null_route(side) != NullRoute::Scatter {
            return Ok(None);
        }
        let null = |key: &Expr| Ok(new_null_array(&key.get_type(input(self.join, side).schema())?, 1));
        let nulls: Vec<ArrayRef> = keys(self.join, side).iter().map(null).collect::<Result<_>>()?;
        let tasks = self.profile.facts.tasks;
        let grid =
            Grid { left_buckets: side.pick(tasks, 1), right_buckets: side.pick(1, tasks), tasks: (0..tasks).collect() };
        SaltedKey::new(UNMATCHABLE, &nulls, grid, tasks).map(Some)
    }

    /// The rows of `side` that have one of `keys`, or with `negated` all others.
    fn rows_of(&self, side: Side, keys: &[u64], negated: bool) -> Result<LogicalPlan> {
        let plan = self.input(side).plan.clone();
        if keys.is_empty() {
            return Ok(plan);
        }
        let predicate = self.fingerprint(side).in_list(keys.iter().copied().map(lit).collect(), negated);
        Filter::try_new(predicate, Arc::new(plan)).map(LogicalPlan::Filter)
    }

    /// The join as it was written, over all keys that go nowhere else.
    fn cold_branch(&mut self, elsewhere: &[u64], salted: Vec<&SaltedKey>) -> Result<Branch> {
        let rows = |side| {
            let nulls_leave = matches!(self.decision.null_route(side), NullRoute::Drop | NullRoute::Bypass);
            self.rows_of(side, &[elsewhere, if nulls_leave { &[UNMATCHABLE] } else { &[] }].concat(), true)
        };
        let inputs = [rows(Side::Left)?, rows(Side::Right)?];
        let nulls = [self.scattered_nulls(Side::Left)?, self.scattered_nulls(Side::Right)?];
        let salted = nulls.each_ref().map(|nulls| salted.iter().copied().chain(nulls).collect());
        self.shuffle_join(inputs, salted, self.join.join_type).map(|plan| self.matched(plan))
    }

    /// The output for keys whose rows are copied, on one side or on both.
    fn hot_branches(&mut self, keys: &[u64], meeting: &Meeting) -> Result<Vec<Branch>> {
        let is_copied = |side| match meeting {
            Meeting::Broadcast(copied) => *copied == side,
            Meeting::Shuffle(keys) => keys.iter().any(|key| key.copies(side)),
        };
        let join_type = self.join.join_type;
        if let [kept] = *output_sides(self.join) {
            if !is_copied(kept) && self.join.filter.is_some() {
                return Ok(vec![self.hot_join(keys, meeting, join_type).map(|plan| self.matched(plan))?]);
            }
            let test = if kept == Side::Left { join_type } else { join_type.swap() };
            return Ok(vec![self.test_for_partner(kept, test, keys, meeting).map(|plan| self.matched(plan))?]);
        }

        let join_type = match Side::BOTH.map(|side| self.preserves(side) && !is_copied(side)) {
            [true, true] => JoinType::Full,
            [true, false] => JoinType::Left,
            [false, true] => JoinType::Right,
            [false, false] => JoinType::Inner,
        };
        let mut branches = vec![self.hot_join(keys, meeting, join_type).map(|plan| self.matched(plan))?];
        for side in Side::BOTH {
            if self.preserves(side) && is_copied(side) {
                let lonely = self.test_for_partner(side, JoinType::LeftAnti, keys, meeting)?;
                branches.push(self.unmatched(side, lonely));
            }
        }
        Ok(branches)
    }

    fn hot_join(&mut self, keys: &[u64], meeting: &Meeting, join_type: JoinType) -> Result<LogicalPlan> {
        let inputs = [self.rows_of(Side::Left, keys, false)?, self.rows_of(Side::Right, keys, false)?];
        match meeting {
            Meeting::Broadcast(side) => self.with_condition(inputs, None, join_type, (*side, JoinMark::Broadcast)),
            Meeting::Shuffle(keys) => self.shuffle_join(inputs, [keys.clone(), keys.clone()], join_type),
        }
    }

    fn shuffle_join(
        &mut self,
        inputs: [LogicalPlan; 2],
        salted: [Vec<&SaltedKey>; 2],
        join_type: JoinType,
    ) -> Result<LogicalPlan> {
        let placement = (self.build, JoinMark::Shuffle);
        if salted.iter().all(Vec::is_empty) {
            return self.with_condition(inputs, None, join_type, placement);
        }
        let mut salt = |side: Side, plan| {
            let name = fresh_name(self.names);
            let keys = side.pick(&salted[0], &salted[1]);
            add_salt(plan, side, keys, &self.fingerprint(side), &self.input(side).spread_by, &name)
        };
        let [left, right] = inputs;
        let (left, right) = (salt(Side::Left, left)?, salt(Side::Right, right)?);
        let salts = (Expr::Column(last_column(&left)), Expr::Column(last_column(&right)));
        self.with_condition([left, right], Some(salts), join_type, placement)
    }

    fn with_condition(
        &self,
        inputs: [LogicalPlan; 2],
        salts: Option<(Expr, Expr)>,
        join_type: JoinType,
        placement: (Side, JoinMark),
    ) -> Result<LogicalPlan> {
        let on = self.join.on.iter().cloned().chain(salts).collect();
        marked_join(inputs, on, self.join.filter.clone(), join_type, self.join.null_equality, placement)
    }

    /// A left semi, anti or mark join of the rows of `side` with the distinct values that have a partner.
    fn test_for_partner(&mut self, side: Side, test: JoinType, hot: &[u64], meeting: &Meeting) -> Result<LogicalPlan> {
        let mut identity = keys(self.join, side);
        let (source, values, mark) = if self.join.filter.is_none() {
            (self.rows_of(side.other(), hot, false)?, keys(self.join, side.other()), JoinMark::Broadcast)
        } else {
            for (column, data_type) in condition_columns(self.join, side) {
                // Grouping takes 0.0 and -0.0 as one, and the condition might not.
                identity.extend(data_type.is_floating().then(|| cast(column.clone(), DataType::Utf8)));
                identity.push(column);
            }
            let is_small = matches!(meeting, Meeting::Broadcast(_))
                || identity.len() == self.join.on.len()
                || self.bytes_of(side, hot) <= self.broadcast_limit as f64;
            let mark = if is_small { JoinMark::Broadcast } else { JoinMark::Shuffle };
            (self.hot_join(hot, meeting, JoinType::Inner)?, identity.clone(), mark)
        };
        let named: Vec<_> = values.into_iter().map(|value| value.alias(fresh_name(self.names))).collect();
        let values = LogicalPlan::Projection(Projection::try_new(named, Arc::new(source))?);
        let groups = columns(&values);
        let distinct = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(values), groups, Vec::new())?);
        let matched = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(distinct), fresh_name(self.names))?);
        // Under `=` no hot key holds a NULL, so comparing NULLs as equal changes nothing for the keys.
        let on = identity.into_iter().zip(columns(&matched)).collect();
        let inputs = [self.rows_of(side, hot, false)?, matched];
        marked_join(inputs, on, None, test, NullEquality::NullEqualsNull, (Side::Right, mark))
    }

    fn bytes_of(&self, side: Side, hot: &[u64]) -> f64 {
        let keys = self.profile.facts.keys.iter().zip(&self.profile.keys);
        let rows: u64 = keys.filter(|(_, key)| hot.contains(&key.fingerprint)).map(|(key, _)| key.rows(side)).sum();
        rows as f64 * self.profile.facts.input(side).row_bytes
    }

    /// A join that has all columns of the output.
    fn matched(&self, plan: LogicalPlan) -> Branch {
        let sides = output_sides(self.join).iter().flat_map(|side| columns(input(self.join, *side)));
        let mark = self.is_mark_join().then(|| Expr::Column(last_column(&plan)));
        Branch { columns: sides.chain(mark).map(Some).collect(), plan }
    }

    /// Rows of `side` that have no partner.
    fn unmatched(&self, side: Side, plan: LogicalPlan) -> Branch {
        let of_side = |each: &Side| {
            let is_present = *each == side;
            columns(input(self.join, *each)).into_iter().map(move |column| is_present.then_some(column))
        };
        let mark = self.is_mark_join().then(|| Some(lit(false)));
        Branch { columns: output_sides(self.join).iter().flat_map(of_side).chain(mark).collect(), plan }
    }

    fn is_mark_join(&self) -> bool {
        matches!(self.join.join_type, JoinType::LeftMark | JoinType::RightMark)
    }

    /// The branches as one plan with the join's schema.
    ///
    /// DataFusion moves a filter down by column name, and would take `l.x` for `r.x`. So the union has names of its own,
    /// and the join's names come back behind two fences: the upper makes a filter volatile, and the lower refuses it.
    /// A union would take it all the same.
    fn union(&mut self, branches: Vec<Branch>) -> Result<LogicalPlan> {
        let schema = &self.join.schema;
        let rename = |field: &FieldRef| field.as_ref().clone().with_name(fresh_name(self.names));
        let renamed = Schema::new(schema.fields().iter().map(rename).collect::<Vec<_>>());
        let project = |branch: Branch| {
            let named = branch.columns.into_iter().zip(renamed.fields()).map(|(value, field)| {
                let null = || ScalarValue::try_from(field.data_type()).map(lit);
                Ok(value.map_or_else(null, Ok)?.alias(field.name()))
            });
            let projection = Projection::try_new(named.collect::<Result<_>>()?, Arc::new(branch.plan))?;
            Ok(Arc::new(LogicalPlan::Projection(projection)))
        };
        let inputs = branches.into_iter().map(project).collect::<Result<Vec<_>>>()?;
        let rows = match &inputs[..] {
            [only] => Arc::clone(only),
            _ => Arc::new(LogicalPlan::Union(Union { inputs, schema: Arc::new(renamed.try_into()?) })),
        };
        let fenced = |rows: Arc<LogicalPlan>, names: Vec<Column>| {
            let exprs = columns(&rows).into_iter().zip(names).map(|(value, name)| fence_as(value, name));
            Projection::try_new(exprs.collect(), rows).map(LogicalPlan::Projection)
        };
        let own_names = rows.schema().columns();
        fenced(Arc::new(fenced(rows, own_names)?), schema.columns())
    }
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn marked_join(
    inputs: [LogicalPlan; 2],
    on: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
    join_type: JoinType,
    nulls: NullEquality,
    (build, mark): (Side, JoinMark),
) -> Result<LogicalPlan> {
    let [left, right] = inputs.map(Arc::new);
    let mut join = Join::try_new(left, right, on, filter, join_type, JoinConstraint::On, nulls, false)?;
    mark.put_on_side(&mut join, build)?;
    Ok(LogicalPlan::Join(join))
}
