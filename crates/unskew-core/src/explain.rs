//! What `unskew explain` reports: the decision on each join, in plain words and figures.
//!
//! Scripts read this model as JSON, so a field may be added but never renamed.

use serde::Serialize;

use crate::KeyValue;
use crate::decide::{JoinDecision, JoinFix, Lost, NullRoute, Remedy, Route, RoutedKey, RoutedNulls, Side};

/// The version of the JSON form.
pub const EXPLAIN_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub version: u32,
    /// The shuffle tasks that the plan is for; `None` for the local plan.
    pub partitions: Option<usize>,
    /// A join comes after the joins that it reads.
    pub joins: Vec<ExplainedJoin>,
    /// What may still be split once the real partitions are known, and what may not.
    pub adaptive_split: Vec<String>,
    pub notices: Vec<String>,
    /// The physical plan, one operator a line.
    pub plan: String,
    /// What a run without `--partitions` does, where the user named no count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub this_machine: Option<Box<Explanation>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExplainedJoin {
    /// As in SQL: `inner`, `left`, `left anti`.
    pub join_type: String,
    pub left: ExplainedSide,
    pub right: ExplainedSide,
    /// The heaviest first.
    pub hot_keys: Vec<ExplainedKey>,
    /// The kinds of fix that the join combines, spelled as in a report.
    pub fixes: Vec<String>,
    /// What happens, in sentences.
    pub steps: Vec<String>,
    /// `data`, `query` or `cluster`: where the most drastic of the fixes lives.
    pub layer: Option<String>,
    /// Predicted, with both sides hashed by key.
    pub load_before: Option<f64>,
    pub load_after: Option<f64>,
    pub recommended_partitions: Option<usize>,
    pub alternatives: Vec<ExplainedAlternative>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExplainedSide {
    pub tables: Vec<String>,
    /// Bare column names.
    pub keys: Vec<String>,
    /// An estimate.
    pub rows: Option<u64>,
    pub pre_aggregated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExplainedKey {
    pub values: Vec<KeyValue>,
    /// Estimated rows on the side that has more of them.
    pub rows: u64,
    pub left_rows: u64,
    pub right_rows: u64,
    /// The fix that routes this key by itself, if any does.
    pub fix: Option<String>,
    /// The buckets of the left and the right side, where the key is spread.
    pub buckets: Option<[usize; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExplainedAlternative {
    pub fix: String,
    pub layer: String,
    /// Predicted, where it could run.
    pub load: Option<f64>,
    pub why: String,
}

impl ExplainedSide {
    /// `orders`, or `(orders, shops)` for a side that reads several tables.
    pub fn name(&self) -> String {
        match &self.tables[..] {
            [] => "(constants)".to_owned(),
            [table] => table.clone(),
            tables => format!("({})", tables.join(", ")),
        }
    }
}

impl ExplainedJoin {
    pub fn new(join_type: String, left: ExplainedSide, right: ExplainedSide, decision: &JoinDecision) -> Self {
        let mut remedies = decision.remedies();
        if left.pre_aggregated || right.pre_aggregated {
            remedies.push(Remedy::PreAggregate);
        }
        remedies.sort();
        remedies.dedup();
        let alternatives = decision.alternatives.iter().filter(|alternative| !remedies.contains(&alternative.remedy));
        let alternatives = alternatives.map(|alternative| ExplainedAlternative {
            fix: alternative.remedy.to_string(),
            layer: alternative.remedy.layer().to_string(),
            load: alternative.load,
            why: alternative.why.to_string(),
        });
        let mut join = Self {
            join_type,
            hot_keys: hot_keys(decision, left.keys.len()),
            left,
            right,
            fixes: remedies.iter().map(Remedy::to_string).collect(),
            steps: Vec::new(),
            layer: remedies.last().map(|remedy| remedy.layer().to_string()),
            load_before: decision.load.map(|load| load.before),
            load_after: decision.load.map(|load| load.after),
            recommended_partitions: decision.recommended_partitions,
            alternatives: alternatives.collect(),
        };
        join.steps = join.steps(decision);
        join
    }

    /// Takes the rows, hot keys and load before from the same join in the plan without fixes.
    pub fn start_from(&mut self, plain: Self) {
        let routed = std::mem::replace(&mut self.hot_keys, plain.hot_keys);
        for key in &mut self.hot_keys {
            let same = routed.iter().find(|routed| routed.values == key.values);
            (key.fix, key.buckets) = same.map_or((None, None), |same| (same.fix.clone(), same.buckets));
        }
        let has_no_skew_left = |lost: &&mut ExplainedAlternative| lost.why == Lost::NoSkew.to_string();
        if !self.hot_keys.is_empty() {
            for lost in self.alternatives.iter_mut().filter(has_no_skew_left) {
                lost.why = "no hot key is left once the rows are aggregated".to_owned();
            }
        }
        (self.left.rows, self.right.rows, self.load_before) = (plain.left.rows, plain.right.rows, plain.load_before);
    }

    /// The side's name, told apart from the other's in a self-join.
    fn side(&self, side: Side) -> String {
        let is_self_join = self.left.tables == self.right.tables;
        format!(
            "{}{}",
            if is_self_join { side.pick("the left ", "the right ") } else { "" },
            side.pick(&self.left, &self.right).name()
        )
    }

    fn steps(&self, decision: &JoinDecision) -> Vec<String> {
        let aggregated = Side::BOTH.into_iter().filter(|side| side.pick(&self.left, &self.right).pre_aggregated);
        let mut steps: Vec<_> = aggregated
            .map(|side| format!("Aggregate {} before the join, so that repeated rows become one.", self.side(side)))
            .collect();
        steps.extend(decision.nulls.iter().filter_map(|nulls| self.null_step(nulls)));
        for remedy in [Remedy::Isolate, Remedy::Salt, Remedy::Grid, Remedy::Placement] {
            let keys: Vec<_> = decision.keys.iter().filter(|key| key.remedy() == Some(remedy)).collect();
            steps.extend(self.key_step(remedy, &keys));
        }
        let routes_some = decision.remedies().iter().any(|remedy| *remedy >= Remedy::NullKeys);
        steps.push(match decision.fix {
            JoinFix::Share { build } => format!(
                "Threads share one hash table of {} and take the other rows as they come, so a hot key stalls none.",
                build.map_or_else(|| "the smaller side".to_owned(), |side| self.side(side))
            ),
            JoinFix::Broadcast(side) => {
                format!("Broadcast {} to every task, so {} is not shuffled.", self.side(side), self.side(side.other()))
            }
            JoinFix::Shuffle { .. } if routes_some => "Shuffle all other rows by key.".to_owned(),
            JoinFix::Shuffle { .. } => "Shuffle both sides by key.".to_owned(),
            JoinFix::OneTask { why } => format!("One task joins all rows: {why}."),
        });
        steps
    }

    fn null_step(&self, nulls: &RoutedNulls) -> Option<String> {
        let action = match nulls.route {
            NullRoute::Plain => return None,
            NullRoute::Drop => "drop them before the shuffle",
            NullRoute::Bypass => "send them round the join, straight to its output",
            NullRoute::Scatter => "spread them over the tasks by their other columns",
        };
        Some(format!("The NULL keys of {} match nothing: {action}.", self.side(nulls.side)))
    }

    fn key_step(&self, remedy: Remedy, keys: &[&RoutedKey]) -> Option<String> {
        let count = |kind: &str| format!("{} {kind} key{}", keys.len(), if keys.len() == 1 { "" } else { "s" });
        Some(match (&keys.first()?.route, remedy) {
            (Route::Plain, _) => return None,
            (Route::Isolate { stays }, _) => format!(
                "Isolate {}: those rows of {} stay where they are, and their partners in {} are broadcast.",
                count("hot"),
                self.side(*stays),
                self.side(stays.other()),
            ),
            (Route::Spread(_), Remedy::Placement) => format!("Place {} on tasks chosen by weight.", count("warm")),
            (Route::Spread(grid), Remedy::Salt) => format!(
                "Salt {}, the heaviest into {} buckets, and copy only their partners to each bucket.",
                count("hot"),
                grid.tasks.len(),
            ),
            (Route::Spread(grid), _) => format!(
                "Spread {} of both sides over a grid, the heaviest {} by {}, so that each pair of rows meets once.",
                count("hot"),
                grid.left_buckets,
                grid.right_buckets,
            ),
        })
    }
}

/// NULL is listed as a key, though it has a route of its own.
fn hot_keys(decision: &JoinDecision, columns: usize) -> Vec<ExplainedKey> {
    let key = |routed: &RoutedKey| ExplainedKey {
        values: routed.key.values.clone(),
        rows: routed.key.rows(routed.key.heavier_side()),
        left_rows: routed.key.left_rows,
        right_rows: routed.key.right_rows,
        fix: routed.remedy().map(|remedy| remedy.to_string()),
        buckets: if let Route::Spread(grid) = &routed.route {
            Some([grid.left_buckets, grid.right_buckets])
        } else {
            None
        },
    };
    let null = |nulls: &RoutedNulls| ExplainedKey {
        values: vec![KeyValue::Null; columns.max(1)],
        rows: nulls.rows,
        left_rows: nulls.side.pick(nulls.rows, 0),
        right_rows: nulls.side.pick(0, nulls.rows),
        fix: (nulls.route != NullRoute::Plain).then(|| Remedy::NullKeys.to_string()),
        buckets: None,
    };
    let mut keys: Vec<_> =
        decision.keys.iter().filter(|key| key.is_hot).map(key).chain(decision.nulls.iter().map(null)).collect();
    keys.sort_by_key(|key| std::cmp::Reverse(key.rows));
    keys
}
