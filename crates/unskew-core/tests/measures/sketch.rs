use std::collections::HashMap;
use std::convert::Infallible;

use unskew_core::{Distinct, Fingerprint, KeyHash, KeyProfile, KeyRows, KeySketch, SparkHash, hot_threshold};

struct Keys<'a>(&'a [i64], Vec<Fingerprint>);

impl KeyRows for Keys<'_> {
    type Value = i64;
    type Error = Infallible;

    fn fingerprints(&self) -> &[Fingerprint] {
        &self.1
    }

    fn null_rows(&self) -> u64 {
        0
    }

    fn spark_hash(&self, row: usize) -> SparkHash {
        SparkHash::default().long(self.0[row])
    }

    fn values(&self, row: usize) -> Result<Vec<i64>, Infallible> {
        Ok(vec![self.0[row]])
    }
}

fn fingerprint(key: &i64) -> Fingerprint {
    Fingerprint::default().long(*key)
}

/// Each worker takes one stretch of the keys.
fn sketch(keys: &[i64], workers: usize, partitions: usize, exact_keys: usize) -> KeySketch<i64> {
    let mut merged = KeySketch::new(partitions, exact_keys);
    for stretch in keys.chunks(keys.len().div_ceil(workers).max(1)) {
        let mut sketch = KeySketch::new(partitions, exact_keys);
        for batch in stretch.chunks(97) {
            let Ok(()) = sketch.add(&Keys(batch, batch.iter().map(fingerprint).collect()));
        }
        merged.merge(sketch);
    }
    merged
}

fn profile(keys: &[i64], workers: usize, partitions: usize, exact_keys: usize) -> KeyProfile<i64> {
    let sketch = sketch(keys, workers, partitions, exact_keys);
    let unsure = sketch.unsure_keys();
    sketch.finish(|key| unsure.contains(&key).then(|| keys.iter().filter(|row| fingerprint(row) == key).count() as u64))
}

fn draw(seed: i32, row: i64, bound: u32) -> i64 {
    (SparkHash::default().int(seed).long(row).value().cast_unsigned() % bound).into()
}

#[test]
fn the_smallest_sketch_agrees_with_a_full_count() {
    for seed in 0..120 {
        let partitions = [1, 20, 50, 200][seed as usize % 4];
        // Keys of every weight near the threshold, among many that come once.
        let warm_keys = 1 + draw(seed, -1, partitions as u32 + 10) as u32;
        let key = |row| if draw(seed, row, 3) == 0 { 1_000 + row } else { draw(!seed, row, warm_keys) };
        let mut keys: Vec<i64> = (0..draw(seed, -2, 8_000)).map(key).collect();
        match seed % 3 {
            0 => keys.sort_unstable(),
            1 => keys.sort_unstable_by_key(|key| -key),
            _ => {}
        }
        let found = profile(&keys, 1 + seed as usize % 5, partitions, 0);

        let (mut rows, mut task_rows) = (HashMap::new(), vec![0; partitions]);
        for key in &keys {
            *rows.entry(*key).or_insert(0) += 1;
            task_rows[SparkHash::default().long(*key).partition(partitions)] += 1;
        }
        rows.retain(|_, rows| *rows > hot_threshold(keys.len() as u64, partitions));
        assert_eq!(
            found.hot_keys.iter().map(|hot| (hot.values[0], hot.rows)).collect::<HashMap<_, _>>(),
            rows,
            "{seed}"
        );
        assert_eq!(found.task_rows, task_rows, "{seed}");
        assert!(found.hot_keys.is_sorted_by(|a, b| a.rows >= b.rows));
    }
}

#[test]
fn only_a_late_key_needs_a_second_count() {
    let early: Vec<i64> = (0..10_000).map(|row| if row % 3 == 0 { -1 } else { row }).collect();
    assert_eq!(sketch(&early, 2, 20, 0).unsure_keys(), []);
    let late: Vec<i64> = (0..10_000).map(|row| if row > 9_000 { -1 } else { row }).collect();
    assert_eq!(sketch(&late, 2, 20, 0).unsure_keys(), [fingerprint(&-1)]);
}

#[test]
fn a_hot_key_may_have_one_row_in_each_worker() {
    assert_eq!(profile(&[7, 1, 7, 2], 2, 200, 0).hot_keys[0].rows, 2);
}

#[test]
fn distinct_keys_are_exact_until_the_table_fills() {
    let keys: Vec<i64> = (0..5_000).map(|row| row % 1_000).collect();
    assert_eq!(profile(&keys, 3, 20, 1_000).distinct, Distinct { count: 1_000, exact: true });
    for count in [500, 20_000, 300_000] {
        let estimate = profile(&(0..count).chain(0..count).collect::<Vec<_>>(), 3, 20, 100).distinct;
        assert!(!estimate.exact && (estimate.count as f64 / count as f64 - 1.0).abs() < 0.015, "{estimate:?}");
    }
}

#[test]
fn a_sample_scales_up() {
    // One row in 50 of a million: 60% on one key, the rest on 20,000.
    let keys: Vec<i64> = (0..20_000).map(|row| if row % 5 < 3 { -1 } else { draw(1, row, 20_000) }).collect();
    let scaled = profile(&keys, 1, 200, 100_000).scaled_to(1_000_000);
    assert_eq!((scaled.rows, scaled.sampled_rows, scaled.hot_keys[0].rows), (1_000_000, Some(20_000), 600_000));
    assert!(!scaled.distinct.exact && (18_000..22_000).contains(&scaled.distinct.count), "{:?}", scaled.distinct);
    assert!((scaled.skew_ratio() - 120.4).abs() < 0.5);
}

#[test]
fn fingerprints_tell_apart_what_sparks_hash_does_not() {
    assert_eq!(SparkHash::default().null().int(1), SparkHash::default().int(1).null());
    let start = Fingerprint::default();
    assert_ne!(start.null().int(1), start.int(1).null());
    assert_ne!(start.null(), start.bytes(b""));
    assert_ne!(start.null(), start.int(0));
    assert_ne!(start.bytes(b"ab").bytes(b"c"), start.bytes(b"a").bytes(b"bc"));
}
