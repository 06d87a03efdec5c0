//! The one call that adds unskew to a DataFusion session.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use unskew_core::Strategy;

use crate::Options;
use crate::adaptive::AdaptShuffles;
use crate::plan::{Planner, add_placement_rules};

/// A shuffle cuts each batch into one piece for each task, and tiny pieces are slow.
const PARTITIONED_BATCH_ROWS: usize = 32_768;
const SORTS_WITH_FULL_RESERVE: usize = 2;

/// Adds unskew to a [`SessionStateBuilder`].
pub trait UnskewExt {
    /// Adds unskew's fixes and operators. The session keeps its answers, its own rules and its own query planner.
    ///
    /// Call it last, since a later `with_config`, `with_query_planner` or `with_physical_optimizer_rules` would
    /// replace what it adds.
    #[must_use]
    fn with_unskew(self, options: Options) -> Self;
}

impl UnskewExt for SessionStateBuilder {
    fn with_unskew(mut self, options: Options) -> Self {
        let config = configure(self.config().take().unwrap_or_default(), &options);
        let rules = &mut self.physical_optimizers().get_or_insert_default().rules;
        if uses_our_operators(&options) {
            unskew_operators::add_operators(rules);
        }
        add_placement_rules(rules, options.partitions.is_some());
        if let Some(rule) = AdaptShuffles::new(&options) {
            rules.push(Arc::new(rule));
        }
        let planner = Planner::new(options, self.query_planner().take());
        self.with_config(config).with_query_planner(Arc::new(planner))
    }
}

pub(crate) fn uses_our_operators(options: &Options) -> bool {
    options.partitions.is_none() && options.strategy != Strategy::Off
}

fn configure(mut config: SessionConfig, options: &Options) -> SessionConfig {
    if let Some(tasks) = options.partitions.or(options.threads) {
        config = config.with_target_partitions(tasks.max(1));
    }
    if let Some(partitions) = options.partitions {
        // Every sort sets this much aside, and a merge keeps the sorts of all tasks open.
        config.options_mut().execution.sort_spill_reservation_bytes /=
            partitions.div_ceil(SORTS_WITH_FULL_RESERVE).max(1);
        let batch_rows = config.batch_size().max(PARTITIONED_BATCH_ROWS);
        config = config.with_batch_size(batch_rows);
        share_nothing(config.options_mut());
    }
    if !uses_our_operators(options) {
        // Only we may decide on a broadcast.
        let optimizer = &mut config.options_mut().optimizer;
        optimizer.hash_join_single_partition_threshold = 0;
        optimizer.hash_join_single_partition_threshold_rows = 0;
    }
    config
}

/// Turns off whatever tasks on separate machines could not do.
fn share_nothing(config: &mut ConfigOptions) {
    config.execution.enable_file_stream_work_stealing = false;
    let optimizer = &mut config.optimizer;
    optimizer.prefer_hash_join = true;
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}
