//! Adaptive split: from the measured partitions of shuffles that one stage reads, to the rows that each task gets.
//!
//! A skewed partition is cut into ranges of its stored rows, and each piece meets a whole copy of the same partition
//! of the other shuffles. Where several shuffles are cut, every combination of their pieces is a cell of a grid.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::measures::Spread;

const SPARK_FLOOR_BYTES: u64 = 256 << 20;
/// Small partitions may always be merged up to one part in this many of an even share.
const SLIGHT_PARTS: u64 = 20;

/// When a partition is skewed, and how large its pieces are. The defaults are Spark's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SplitLimits {
    /// `skewedPartitionFactor`: a skewed partition has more bytes than this many times the median.
    pub factor: f64,
    /// `skewedPartitionThresholdInBytes`: and more than this. By default 256 MiB, or 0 where the split is forced.
    pub floor_bytes: Option<u64>,
    /// `advisoryPartitionSizeInBytes`: the most that a piece, or merged partitions, should hold.
    pub advisory_bytes: u64,
}

impl Default for SplitLimits {
    fn default() -> Self {
        Self { factor: 5.0, floor_bytes: None, advisory_bytes: 64 << 20 }
    }
}

impl SplitLimits {
    pub fn floor(&self, is_forced: bool) -> u64 {
        self.floor_bytes.unwrap_or(if is_forced { 0 } else { SPARK_FLOOR_BYTES })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionSize {
    pub rows: u64,
    pub bytes: u64,
}

/// One stored shuffle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeasuredShuffle {
    pub partitions: Vec<PartitionSize>,
    /// Whether the stage's answer is the union of its answers for any pieces of this input.
    pub may_split: bool,
}

/// What one task reads of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell {
    pub partition: usize,
    /// For each shuffle, places among the partition's stored rows.
    pub rows: Vec<Range<u64>>,
}

impl Cell {
    fn row_counts(&self) -> impl Iterator<Item = u64> {
        self.rows.iter().map(|rows| rows.end - rows.start)
    }

    fn weight(&self) -> u64 {
        self.row_counts().sum()
    }
}

/// The work of each of a stage's tasks. There are as many tasks as partitions, and some may have nothing to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    pub tasks: Vec<Vec<Cell>>,
    pub split_partitions: usize,
}

/// A stage whose shuffles have been stored. They have the same number of partitions, and are hashed alike.
#[derive(Clone, Debug)]
pub struct MeasuredStage {
    pub shuffles: Vec<MeasuredShuffle>,
    pub limits: SplitLimits,
    pub is_forced: bool,
    /// Of the largest table below the stage, or 0 if that is not known.
    pub table_rows: u64,
    pub target_rows: Option<u64>,
}

impl MeasuredStage {
    pub fn route(&self) -> Routes {
        let wholes: Vec<_> = (0..self.tasks()).map(|partition| self.whole(partition)).collect();
        let before = wholes.iter().map(Cell::weight).max().unwrap_or(0);
        let even = wholes.iter().map(Cell::weight).sum::<u64>().div_ceil(self.tasks().max(1) as u64);
        let piece_rows = even.min(self.target_rows.unwrap_or(u64::MAX));
        let skewed_above: Vec<_> = self.shuffles.iter().map(|shuffle| self.skewed_above(shuffle)).collect();
        // Smaller pieces pack better, but need more copies.
        let splits = [piece_rows, piece_rows / 2].map(|piece_rows| {
            let cells: Vec<_> = wholes.iter().map(|whole| self.cut(whole, piece_rows, &skewed_above)).collect();
            let split_partitions = cells.iter().filter(|cells| cells.len() > 1).count();
            Routes { tasks: pack(cells), split_partitions }
        });
        let helpful = splits.into_iter().filter(|routes| routes.split_partitions > 0 && routes.busiest() < before);
        helpful
            .min_by_key(Routes::busiest)
            .unwrap_or_else(|| Routes { tasks: self.merge(wholes, before), split_partitions: 0 })
    }

    /// Each partition in the task of its own number.
    pub fn plain_routes(&self) -> Routes {
        Routes { tasks: (0..self.tasks()).map(|partition| vec![self.whole(partition)]).collect(), split_partitions: 0 }
    }

    fn tasks(&self) -> usize {
        self.shuffles.first().map_or(0, |shuffle| shuffle.partitions.len())
    }

    fn whole(&self, partition: usize) -> Cell {
        Cell { partition, rows: self.shuffles.iter().map(|shuffle| 0..shuffle.partitions[partition].rows).collect() }
    }

    fn bytes(&self, partition: usize) -> u64 {
        self.shuffles.iter().map(|shuffle| shuffle.partitions[partition].bytes).sum()
    }

    fn skewed_above(&self, shuffle: &MeasuredShuffle) -> u64 {
        let median = Spread::of(shuffle.partitions.iter().map(|size| size.bytes)).median;
        self.limits.floor(self.is_forced).max((median as f64 * self.limits.factor) as u64)
    }

    /// The cells of one partition: itself, unless it is skewed.
    fn cut(&self, whole: &Cell, piece_rows: u64, skewed_above: &[u64]) -> Vec<Cell> {
        let rows: Vec<_> = whole.row_counts().collect();
        let is_skewed = |&input: &usize| {
            let shuffle = &self.shuffles[input];
            shuffle.may_split && shuffle.partitions[whole.partition].bytes > skewed_above[input]
        };
        let (skewed, copied): (Vec<_>, Vec<_>) = (0..rows.len()).partition(is_skewed);
        let copied_rows: u64 = copied.iter().map(|input| rows[*input]).sum();
        let by_bytes = self.bytes(whole.partition).div_ceil(self.limits.advisory_bytes.max(1));
        let most_cells = whole.weight().div_ceil(piece_rows.max(1)).max(by_bytes).min(self.tasks() as u64);

        let mut pieces = vec![1; rows.len()];
        // No piece is smaller than the copies that it needs, so a split never copies more rows than it spreads.
        while let Some(input) = (skewed.iter().copied())
            .filter(|&input| rows[input] / (pieces[input] + 1) >= copied_rows.max(1))
            .filter(|&input| pieces.iter().product::<u64>() / pieces[input] * (pieces[input] + 1) <= most_cells)
            .max_by_key(|&input| rows[input] / pieces[input])
        {
            pieces[input] += 1;
        }
        let cell = |mut number: u64| {
            let range = |(rows, pieces): (&u64, &u64)| {
                let piece = number % pieces;
                number /= pieces;
                rows * piece / pieces..rows * (piece + 1) / pieces
            };
            Cell { partition: whole.partition, rows: rows.iter().zip(&pieces).map(range).collect() }
        };
        (0..pieces.iter().product()).map(cell).collect()
    }

    /// Gives a small partition to the task of the one before it. The load stays what it was, or slight.
    fn merge(&self, wholes: Vec<Cell>, busiest: u64) -> Vec<Vec<Cell>> {
        let share = (self.table_rows / self.tasks().max(1) as u64).min(self.target_rows.unwrap_or(u64::MAX));
        let most_rows = busiest.clamp(share / SLIGHT_PARTS, share);
        // A join can be small going in and huge coming out, so the rows that it could make count too.
        let pairs = |cell: &Cell| cell.row_counts().fold(1, u64::saturating_mul);
        let limits = [most_rows, self.limits.advisory_bytes, wholes.iter().map(pairs).fold(share, u64::max)];

        let mut tasks = vec![Vec::new(); wholes.len()];
        let mut open: Option<(usize, [u64; 3])> = None;
        for cell in wholes.into_iter().filter(|cell| cell.weight() > 0) {
            let size = [cell.weight(), self.bytes(cell.partition), pairs(&cell)];
            let grown = open.map(|(task, held)| (task, std::array::from_fn(|at| held[at].saturating_add(size[at]))));
            let fits = |(_, held): &(usize, [u64; 3])| held.iter().zip(&limits).all(|(held, limit)| held <= limit);
            let (task, _) = *open.insert(grown.filter(fits).unwrap_or((cell.partition, size)));
            tasks[task].push(cell);
        }
        tasks
    }
}

impl Routes {
    /// The most rows that one task reads.
    pub fn busiest(&self) -> u64 {
        self.tasks.iter().map(|cells| cells.iter().map(Cell::weight).sum()).max().unwrap_or(0)
    }
}

/// Puts the largest cells first, each on the emptiest task. Two cells of one partition never share a task, where the
/// pieces of one would meet the copies of the other.
fn pack(mut partitions: Vec<Vec<Cell>>) -> Vec<Vec<Cell>> {
    let mut tasks = vec![Vec::new(); partitions.len()];
    let mut emptiest: BinaryHeap<_> = (0..tasks.len()).map(|task| Reverse((0, task))).collect();
    partitions.retain(|cells| cells.iter().any(|cell| cell.weight() > 0));
    partitions.sort_by_key(|cells| Reverse(cells.first().map(Cell::weight)));
    for cells in partitions {
        let chosen: Vec<_> = cells.iter().map_while(|_| emptiest.pop()).collect();
        for (cell, Reverse((rows, task))) in cells.into_iter().zip(chosen) {
            emptiest.push(Reverse((rows + cell.weight(), task)));
            tasks[task].push(cell);
        }
    }
    tasks
}
