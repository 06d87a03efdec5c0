//! HyperLogLog: the number of different keys, within about 0.4%, in 64 KB.

use crate::hash::Fingerprint;

const INDEX_BITS: u32 = 16;
const REGISTERS: usize = 1 << INDEX_BITS;

pub(super) struct DistinctSketch {
    registers: Vec<u8>,
}

impl DistinctSketch {
    pub(super) fn new() -> Self {
        Self { registers: vec![0; REGISTERS] }
    }

    #[inline]
    pub(super) fn add(&mut self, Fingerprint(bits): Fingerprint) {
        let register = &mut self.registers[bits as usize % REGISTERS];
        *register = (*register).max((bits | (REGISTERS as u64 - 1)).leading_zeros() as u8 + 1);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.registers.iter_mut().zip(&other.registers).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    }

    /// Ertl's estimator, which needs no bias tables. Its term for full registers is nil with 64-bit hashes.
    pub(super) fn estimate(&self) -> u64 {
        let registers = REGISTERS as f64;
        let filled = self.registers.iter().filter(|rank| **rank > 0);
        let empty_share = 1.0 - filled.clone().count() as f64 / registers;
        let filled_sum: f64 = filled.map(|rank| 1.0 / (1u64 << rank) as f64).sum();
        let (mut power, mut weight, mut empty_sum) = (empty_share, 1.0, empty_share);
        for _ in 0..u64::BITS {
            power *= power;
            empty_sum += power * weight;
            weight *= 2.0;
        }
        (registers * registers / (2.0 * std::f64::consts::LN_2) / (filled_sum + registers * empty_sum)).round() as u64
    }
}
