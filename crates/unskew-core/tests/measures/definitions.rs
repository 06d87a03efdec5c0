use unskew_core::{Spread, Verdict, default_target_rows, hot_threshold, load, salt_buckets, skew_ratio};

#[test]
fn a_key_is_hot_above_five_percent_or_one_share() {
    assert_eq!(hot_threshold(1_000_000, 200), 5_000);
    assert_eq!(hot_threshold(1_000_000, 8), 50_000);
    assert_eq!(hot_threshold(10, 200), 1);
}

#[test]
fn salt_buckets_follow_the_target() {
    assert_eq!(default_target_rows(100_000_000, 200), 500_000);
    assert_eq!(default_target_rows(1_000_000_000, 200), 2_000_000);
    assert_eq!(default_target_rows(0, 200), 1);
    assert_eq!(salt_buckets(60_000_000, 2_000_000), 30);
    assert_eq!(salt_buckets(60_000_001, 2_000_000), 31);
}

#[test]
fn ratio_and_load_compare_the_busiest_task_with_an_even_share() {
    assert_eq!(skew_ratio(&[70, 10, 10, 10]), 2.8);
    assert_eq!(skew_ratio(&[0, 0]), 1.0);
    assert_eq!(skew_ratio(&[]), 1.0);
    assert_eq!(load(60_000_000, 100_000_000, 200), 120.0);
}

#[test]
fn verdicts_change_at_three_five_and_ten() {
    use Verdict::*;
    let verdicts = [2.99, 3.0, 5.0, 5.01, 10.0, 10.01].map(|ratio| Verdict::of(ratio, 200));
    assert_eq!(verdicts, [Healthy, Uneven, Uneven, Attention, Attention, Crisis]);
    assert_eq!(Verdict::of(2.0, 2), TooFewPartitions);
}

#[test]
fn the_median_is_sparks() {
    assert_eq!(Spread::of([4, 1, 3, 2]), Spread { min: 1, median: 3, max: 4 });
    assert_eq!(Spread::<u64>::of([]), Spread::default());
}
