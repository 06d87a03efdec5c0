//! Cuts keys into buckets and puts each pair of buckets on a task.
//!
//! A key of `a` by `b` rows in an `r` by `c` grid gives each of its tasks `a/r + b/c` rows. The copies count as load
//! like any other row, so a grid is never made finer than it pays.

use super::skew::{ROW_WORK, SkewFacts, key_work};
use super::{Grid, HeavyKey, Side};

/// The cuts to try, in parts of a task's share. Finer ones even out better, and copy more.
const GRAINS: [f64; 6] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0];
/// A finer cut must relieve the busiest task by this factor.
const WORTH_A_FINER_CUT: f64 = 1.03;
/// Buckets of fewer different rows than this would be far from equal.
const VARIETY_PER_BUCKET: u64 = 4;

/// What one task gets.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Burden {
    pub(super) rows: f64,
    pub(super) work: f64,
}

impl Burden {
    pub(super) fn of_rows(rows: f64) -> Self {
        Self { rows, work: ROW_WORK * rows }
    }

    pub(super) fn of_cell(key: &HeavyKey, (left_buckets, right_buckets): (usize, usize)) -> Self {
        let (left, right) = (key.left_rows as f64 / left_buckets as f64, key.right_rows as f64 / right_buckets as f64);
        Self { rows: left + right, work: key_work(left, right) }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, work: self.work + other.work }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self { rows: self.rows.max(other.rows), work: self.work.max(other.work) }
    }
}

pub(super) struct Spreading<'a> {
    pub(super) facts: &'a SkewFacts,
    /// What each task gets of the keys that are not spread.
    pub(super) base: Burden,
    /// What chance adds to that on the unluckiest task.
    pub(super) chance: Burden,
    pub(super) may_copy_preserved: bool,
    /// Cut the heaviest key even if it is light.
    pub(super) forced: bool,
    pub(super) target_rows: Option<u64>,
}

impl Spreading<'_> {
    /// A grid for each key, and what the busiest task then gets.
    pub(super) fn spread(&self, keys: &[&HeavyKey]) -> (Vec<Grid>, Burden) {
        let share = self.base.work + keys.iter().map(|key| key.work()).sum::<f64>() / self.facts.tasks as f64;
        let cut = |grain: f64| {
            let shape = |(rank, key): (usize, &&HeavyKey)| self.shape(key, self.cells(key, rank, share, grain));
            self.place(keys, &keys.iter().enumerate().map(shape).collect::<Vec<_>>())
        };
        let [coarsest, finer @ ..] = GRAINS;
        finer
            .into_iter()
            .map(cut)
            .fold(cut(coarsest), |best, next| if next.1.work * WORTH_A_FINER_CUT < best.1.work { next } else { best })
    }

    fn cells(&self, key: &HeavyKey, rank: usize, share: f64, grain: f64) -> usize {
        let for_balance = if key.work() > share / 2.0 { (key.work() * grain / share).ceil() as usize } else { 1 };
        let for_target = self.target_rows.map_or(1, |rows| crate::salt_buckets(key.rows(key.heavier_side()), rows));
        let fewest = if self.forced && rank == 0 { 2 } else { 1 };
        for_balance.max(for_target as usize).max(fewest).min(self.facts.tasks)
    }

    /// The left and right buckets that make about `cells` with the least work in each.
    fn shape(&self, key: &HeavyKey, cells: usize) -> (usize, usize) {
        let most_right = self.most_buckets(key, Side::Right);
        let with_left = |left: usize| (left, cells.div_ceil(left).min(self.facts.tasks / left).min(most_right));
        let work = |&(left, right): &(usize, usize)| {
            Burden::of_cell(key, (left, right)).work * (left * right) as f64 / (left * right).min(cells) as f64
        };
        let shapes = (1..=cells.min(self.most_buckets(key, Side::Left))).map(with_left);
        shapes.min_by(|a, b| work(a).total_cmp(&work(b))).unwrap_or((1, 1))
    }

    /// Cutting one side copies the other.
    fn most_buckets(&self, key: &HeavyKey, side: Side) -> usize {
        let (variety, other) = (self.facts.input(side).variety, self.facts.input(side.other()));
        let may_copy = !other.preserved || (other.recognisable && self.may_copy_preserved);
        if !may_copy || variety < 2 {
            return 1;
        }
        (variety / VARIETY_PER_BUCKET).max(2).min(key.rows(side)).clamp(1, self.facts.tasks as u64) as usize
    }

    /// The largest cells first, each key on the tasks that have the least so far.
    fn place(&self, keys: &[&HeavyKey], shapes: &[(usize, usize)]) -> (Vec<Grid>, Burden) {
        let grid =
            |&(left_buckets, right_buckets): &(usize, usize)| Grid { left_buckets, right_buckets, tasks: Vec::new() };
        let mut grids: Vec<_> = shapes.iter().map(grid).collect();
        let mut cells: Vec<_> = grids
            .iter_mut()
            .zip(keys)
            .zip(shapes)
            .map(|((grid, key), shape)| (grid, Burden::of_cell(key, *shape)))
            .collect();
        cells.sort_by(|a, b| b.1.work.total_cmp(&a.1.work));

        let tasks = |burden| (0..self.facts.tasks).map(|task| (task, burden)).collect::<Vec<_>>();
        let (mut with_cold_keys, mut apart) = (tasks(self.base.plus(self.chance)), tasks(Burden::default()));
        for (grid, cell) in cells {
            let is_apart = Side::BOTH.into_iter().any(|side| grid.copies(side) && self.facts.input(side).preserved);
            let stage = if is_apart { &mut apart } else { &mut with_cold_keys };
            let count = grid.left_buckets * grid.right_buckets;
            stage.select_nth_unstable_by(count - 1, |a, b| a.1.work.total_cmp(&b.1.work).then(a.0.cmp(&b.0)));
            for (task, burden) in &mut stage[..count] {
                grid.tasks.push(*task);
                *burden = burden.plus(cell);
            }
        }
        let busiest = with_cold_keys.iter().chain(&apart).fold(Burden::default(), |most, task| most.max(task.1));
        (grids, busiest)
    }
}
