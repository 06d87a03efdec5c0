use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unskew_core::split::{Cell, MeasuredShuffle, MeasuredStage, PartitionSize, SplitLimits};

const ROW_BYTES: u64 = 10;

fn shuffle(rows: &[u64], may_split: bool) -> MeasuredShuffle {
    let partitions = rows.iter().map(|&rows| PartitionSize { rows, bytes: rows * ROW_BYTES }).collect();
    MeasuredShuffle { partitions, may_split }
}

fn stage(shuffles: Vec<MeasuredShuffle>, limits: SplitLimits, table_rows: u64) -> MeasuredStage {
    MeasuredStage { shuffles, limits, is_forced: false, table_rows, target_rows: None }
}

#[test]
fn a_partition_is_split_above_both_the_factor_and_the_floor() {
    let splits = |hot: u64, factor, floor_bytes| {
        let mut rows = [100; 20];
        rows[3] = hot;
        let limits = SplitLimits { factor, floor_bytes, ..SplitLimits::default() };
        stage(vec![shuffle(&rows, true), shuffle(&[1; 20], true)], limits, 0).route().split_partitions
    };
    assert_eq!([splits(500, 5.0, Some(0)), splits(501, 5.0, Some(0)), splits(500, 4.0, Some(0))], [0, 1, 1]);
    assert_eq!([splits(900, 5.0, Some(9000)), splits(900, 5.0, Some(8999))], [0, 1]);
    assert_eq!([splits(26_000_000, 5.0, None), splits(27_000_000, 5.0, None)], [0, 1]);
}

#[test]
fn small_partitions_merge_up_to_the_advisory_size_unless_they_could_multiply() {
    let tasks = |rows: u64, advisory_bytes| {
        let limits = SplitLimits { advisory_bytes, ..SplitLimits::default() };
        let routes = stage(vec![shuffle(&[rows; 20], true); 2], limits, 20_000_000).route();
        routes.tasks.iter().filter(|cells| !cells.is_empty()).count()
    };
    assert_eq!([tasks(10, 1 << 20), tasks(10, 5 * 20 * ROW_BYTES), tasks(2000, 1 << 20)], [1, 4, 20]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_pair_of_rows_meets_once_and_no_load_grows(
        sizes in prop::collection::vec([0..4u64, 0..4, 0..40, 0..40, 0..8, 0..8], 1..24),
        may_split in any::<[bool; 2]>(),
        (factor, advisory_bytes, table_rows) in (0.0..6.0, 1..900u64, 0..2000u64),
    ) {
        let rows = [0, 1].map(|side| {
            Vec::from_iter(sizes.iter().map(|size| size[side] + if size[side + 4] == 0 { size[side + 2] } else { 0 }))
        });
        let shuffles = [0, 1].map(|side| shuffle(&rows[side], may_split[side])).to_vec();
        let routes = stage(shuffles, SplitLimits { factor, floor_bytes: Some(0), advisory_bytes }, table_rows).route();

        for partition in 0..sizes.len() {
            let whole = [0, 1].map(|side| 0..rows[side][partition]);
            let mut cells: Vec<&Cell> = Vec::new();
            for task in &routes.tasks {
                let before = cells.len();
                cells.extend(task.iter().filter(|cell| cell.partition == partition));
                prop_assert!(cells.len() <= before + 1);
            }
            for side in [0, 1].into_iter().filter(|side| !may_split[*side]) {
                prop_assert!(cells.iter().all(|cell| cell.rows[side] == whole[side]));
            }
            // An empty side is one place that every cell holds, so that unmatched rows are checked too.
            let holds = |cell: &Cell, side: usize, row| whole[side].is_empty() || cell.rows[side].contains(&row);
            let expected = usize::from(whole.iter().any(|rows| !rows.is_empty()));
            for (left, right) in (0..whole[0].end.max(1)).flat_map(|left| (0..whole[1].end.max(1)).map(move |right| (left, right))) {
                prop_assert_eq!(cells.iter().filter(|cell| holds(cell, 0, left) && holds(cell, 1, right)).count(), expected);
            }
        }
        let before = rows[0].iter().zip(&rows[1]).map(|(left, right)| left + right).max().unwrap();
        prop_assert!(routes.busiest() <= before.max(table_rows / sizes.len() as u64));
    }
}
