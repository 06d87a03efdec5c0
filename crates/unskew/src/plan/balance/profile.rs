//! Finds the heavy keys of a join in samples of its two inputs.

use std::collections::HashSet;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Join};
use unskew_core::KeyValue;
use unskew_core::decide::{HeavyKey, Lost, Repeat, Side, SkewFacts, SkewHint, SkewInput, key_work, warm_work};

use super::functions::{UNMATCHABLE, fingerprints, is_hashable};
use super::salt::shuffle_tasks;
use crate::plan::Planning;
use crate::plan::evidence::Origin;
use crate::plan::key_counts::KeyCounts;
use crate::plan::lineage::{bare_names, input, is_over, is_preserved, keys, output_sides};
use crate::profile::key_value;
use crate::sample::Sample;

/// Routes for more keys than this would slow the plan down more than they even it out.
const MOST_KEYS: usize = 4_000;

/// A heavy key as the plan needs it.
pub(super) struct Key {
    pub(super) fingerprint: u64,
    /// Of one row each.
    pub(super) columns: Vec<ArrayRef>,
}

pub(super) struct Profile {
    pub(super) facts: SkewFacts,
    /// In the order of [`SkewFacts::keys`].
    pub(super) keys: Vec<Key>,
}

/// What is known of one input's keys.
struct Observed {
    rows: u64,
    sampled: Option<(Sample, KeyCounts)>,
    /// Keys that a hint names.
    hinted: Vec<Key>,
}

impl Observed {
    fn rows_of(&self, fingerprint: u64) -> f64 {
        let seen = self.sampled.as_ref().map_or(0.0, |(_, counts)| counts.estimate(fingerprint));
        let is_hinted = self.hinted.iter().any(|key| key.fingerprint == fingerprint);
        // A hinted key that the sample missed is taken to share half of the rows with the others.
        if is_hinted && seen <= 1.0 { (self.rows / 2 / self.hinted.len() as u64).max(2) as f64 } else { seen }
    }

    fn key(&self, fingerprint: u64) -> Option<Key> {
        let hinted = self.hinted.iter().find(|key| key.fingerprint == fingerprint).map(|key| key.columns.clone());
        let sampled = || self.sampled.as_ref().and_then(|(sample, counts)| counts.columns(fingerprint, sample));
        Some(Key { fingerprint, columns: hinted.or_else(sampled)? })
    }
}

impl Planning<'_> {
    /// With `forced`, the heaviest key is listed however light it is.
    pub(super) async fn profile(&mut self, join: &Join, hints: &[&SkewHint], forced: bool) -> Result<Profile, Lost> {
        let types = key_types(join).ok_or(Lost::Unroutable)?;
        let left = self.observe(join, Side::Left, hints, &types).await.ok_or(Lost::NoSample)?;
        let right = self.observe(join, Side::Right, hints, &types).await.ok_or(Lost::NoSample)?;
        let tasks = self.tasks();

        let work = |fingerprint: u64| key_work(left.rows_of(fingerprint), right.rows_of(fingerprint));
        let sampled = || [&left, &right].into_iter().filter_map(|side| Some(&side.sampled.as_ref()?.1));
        let warm = warm_work(left.rows + right.rows, tasks);
        let mut heavy: Vec<_> = sampled().flat_map(KeyCounts::certain_keys).filter(|key| work(*key) >= warm).collect();
        heavy.extend(left.hinted.iter().chain(&right.hinted).map(|key| key.fingerprint));
        if forced && heavy.is_empty() {
            heavy.extend(
                sampled().flat_map(KeyCounts::keys).max_by(|a, b| work(*a).total_cmp(&work(*b)).then(a.cmp(b))),
            );
        }
        heavy.retain(|key| *key != UNMATCHABLE);
        heavy.sort_by(|a, b| work(*b).total_cmp(&work(*a)).then(a.cmp(b)));
        heavy.dedup();
        heavy.truncate(MOST_KEYS);

        let keys: Vec<_> = heavy.iter().filter_map(|key| left.key(*key).or_else(|| right.key(*key))).collect();
        let timezone = self.evidence.state.config_options().execution.time_zone.as_deref().unwrap_or("UTC");
        let describe = |key: &Key| {
            let value = |column| key_value(&ScalarValue::try_from_array(column, 0).ok()?, timezone).ok();
            Some(HeavyKey {
                values: key.columns.iter().map(|column| value(column).unwrap_or(KeyValue::Null)).collect(),
                left_rows: left.rows_of(key.fingerprint).round() as u64,
                right_rows: right.rows_of(key.fingerprint).round() as u64,
                task: shuffle_tasks(&key.columns, 1, tasks).ok()?[0],
            })
        };
        let described = keys.iter().map(describe).collect::<Option<_>>().ok_or(Lost::Unroutable)?;
        let heavy = heavy.into_iter().collect();
        let facts = SkewFacts {
            left: self.skew_input(join, Side::Left, &left, &heavy).await,
            right: self.skew_input(join, Side::Right, &right, &heavy).await,
            keys: described,
            only_tests_keys: output_sides(join).len() == 1 && join.filter.is_none(),
            hinted: !hints.is_empty(),
            tasks,
            table_rows: self.largest_table.max(1),
        };
        Ok(Profile { facts, keys })
    }

    async fn observe(&mut self, join: &Join, side: Side, hints: &[&SkewHint], types: &[DataType]) -> Option<Observed> {
        let plan = input(join, side);
        // After an aggregate a hot key may be a single row, so its table says nothing.
        let origin = Origin::of(&keys(join, side), plan).filter(|origin| !origin.is_grouped);
        let sample = match &origin {
            Some(origin) => self.evidence.sample(origin).await,
            None => None,
        };
        let rows = match &sample {
            Some(sample) if origin.is_some_and(|origin| origin.is_row_wise) => sample.table_rows,
            _ => self.evidence.likely_rows(plan).await.or(sample.as_ref().map(|sample| sample.table_rows))?,
        };
        let sampled = sample.and_then(|sample| {
            let counts = KeyCounts::of(&sample, join.null_equality)?.scaled_to(rows);
            Some((sample, counts))
        });
        let hints = hints.iter().filter(|hint| hint.side == side);
        let hinted =
            hints.flat_map(|hint| hint.values.iter().filter_map(|values| hinted_key(join, hint, values, types)));
        Some(Observed { rows, sampled, hinted: hinted.collect() })
    }

    async fn skew_input(&mut self, join: &Join, side: Side, observed: &Observed, heavy: &HashSet<u64>) -> SkewInput {
        let counts = observed.sampled.as_ref().map(|(_, counts)| counts);
        let (null_rows, alike_null_rows) = counts.map_or((0, 0), KeyCounts::unmatchable_rows);
        let preserved = is_preserved(join.join_type, side);
        let is_copied = !heavy.is_empty();
        SkewInput {
            rows: observed.rows,
            row_bytes: self.evidence.row_bytes(input(join, side), |_| is_copied).await,
            null_rows,
            alike_null_rows,
            cold_squares: counts.map_or(0.0, |counts| counts.squares_without(heavy)),
            preserved,
            emits_unmatched: preserved && !matches!(join.join_type, JoinType::LeftSemi | JoinType::RightSemi),
            recognisable: condition_columns(join, side).iter().all(|(_, data_type)| is_hashable(data_type)),
            repeat: Repeat::Cheap,
            variety: u64::MAX,
        }
    }
}

/// `None` unless equal keys of both sides hash alike, each time.
fn key_types(join: &Join) -> Option<Vec<DataType>> {
    let common_type = |(left, right): &(Expr, Expr)| {
        let data_type = left.get_type(join.left.schema()).ok().filter(is_hashable)?;
        let is_same = right.get_type(join.right.schema()).ok()? == data_type;
        (is_same && !left.is_volatile() && !right.is_volatile()).then_some(data_type)
    };
    let has_keys = !join.on.is_empty() && !join.null_aware && !join.filter.as_ref().is_some_and(Expr::is_volatile);
    has_keys.then(|| join.on.iter().map(common_type).collect())?
}

/// The columns of `side` that the join's condition reads beside its keys.
pub(super) fn condition_columns(join: &Join, side: Side) -> Vec<(Expr, DataType)> {
    let plan = input(join, side);
    let mut columns = Vec::from_iter(join.filter.iter().flat_map(Expr::column_refs));
    columns.sort();
    let columns = columns.into_iter().cloned().map(Expr::Column).filter(|column| is_over(column, plan));
    columns.filter_map(|column| Some((column.clone(), column.get_type(plan.schema()).ok()?))).collect()
}

/// `None` unless the values make a whole key of the join.
fn hinted_key(join: &Join, hint: &SkewHint, values: &[KeyValue], types: &[DataType]) -> Option<Key> {
    let column = |(key, data_type): (&Expr, &DataType)| {
        let [name] = &bare_names(std::slice::from_ref(key))[..] else { return None };
        let value = match values.get(hint.columns.iter().position(|column| column.eq_ignore_ascii_case(name))?)? {
            KeyValue::Null => ScalarValue::Null,
            KeyValue::Boolean(value) => ScalarValue::from(*value),
            KeyValue::Integer(value) => ScalarValue::from(*value),
            KeyValue::Float(value) => ScalarValue::from(*value),
            KeyValue::Text(value) => ScalarValue::from(value.as_str()),
        };
        value.cast_to(data_type).ok()?.to_array().ok()
    };
    let columns: Vec<_> = keys(join, hint.side).iter().zip(types).map(column).collect::<Option<_>>()?;
    Some(Key { fingerprint: fingerprints(&columns, 1, join.null_equality).ok()?[0], columns })
}

/// How many different rows `sample` has among those of `hot` keys. Its first columns are the key.
pub(super) fn variety(sample: &Sample, key_columns: usize, hot: &HashSet<u64>, nulls: NullEquality) -> Option<u64> {
    let (mut rows, mut different) = (0, HashSet::new());
    for batch in &sample.batches {
        let (keys, others) = batch.columns().split_at(key_columns);
        let values = fingerprints(others, batch.num_rows(), NullEquality::NullEqualsNull).ok()?;
        for (_, value) in
            fingerprints(keys, batch.num_rows(), nulls).ok()?.iter().zip(values).filter(|(key, _)| hot.contains(key))
        {
            rows += 1;
            different.insert(value);
        }
    }
    // Where most sampled rows differ, the input holds far more variety than the sample shows.
    Some(if different.len() * 2 > rows || rows == 0 { u64::MAX } else { different.len() as u64 })
}
