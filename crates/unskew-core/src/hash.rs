//! The two hashes of a key: Spark's, which places it on a task, and a fingerprint, which stands for it in sketches.

use std::hash::BuildHasher;

/// A hash that takes in a key's values one after another. Every SQL type reduces to these steps.
pub trait KeyHash: Copy + Default + 'static {
    fn int(self, value: i32) -> Self;
    fn long(self, value: i64) -> Self;
    fn bytes(self, value: &[u8]) -> Self;
    fn null(self) -> Self;
    /// Opens an array, map or struct of `length` items.
    fn nested(self, length: usize) -> Self;

    /// Both zeros are one key, and so are all NaNs.
    fn float(self, value: f32) -> Self {
        self.int(if value.is_nan() { 0x7fc0_0000 } else { (value + 0.0).to_bits().cast_signed() })
    }

    fn double(self, value: f64) -> Self {
        self.long(if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits().cast_signed() })
    }

    /// Spark hashes a decimal of more than 18 digits as its shortest big-endian two's complement.
    fn decimal(self, unscaled: i128, precision: u8) -> Self {
        if precision <= 18 {
            return self.long(unscaled as i64);
        }
        let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
        self.bytes(&unscaled.to_be_bytes()[(sign_bits - 1) / 8..])
    }
}

/// Spark's `hash()`: 32-bit Murmur3 with seed 42, each value seeding the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SparkHash(u32);

impl SparkHash {
    pub fn value(self) -> i32 {
        self.0.cast_signed()
    }

    /// The shuffle partition that Spark sends the key to: `pmod(hash, partitions)`.
    pub fn partition(self, partitions: usize) -> usize {
        self.value().rem_euclid(i32::try_from(partitions).unwrap_or(i32::MAX)) as usize
    }

    fn word(self, word: u32) -> Self {
        let scrambled = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        Self((self.0 ^ scrambled).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64))
    }

    fn finish(self, length: usize) -> Self {
        let hash = self.0 ^ length as u32;
        let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        Self(hash ^ (hash >> 16))
    }
}

impl Default for SparkHash {
    fn default() -> Self {
        Self(42)
    }
}

impl KeyHash for SparkHash {
    #[inline]
    fn int(self, value: i32) -> Self {
        self.word(value.cast_unsigned()).finish(4)
    }

    #[inline]
    fn long(self, value: i64) -> Self {
        self.word(value as u32).word((value >> 32) as u32).finish(8)
    }

    /// Unlike standard Murmur3, Spark takes each trailing byte as a whole signed word, so no library matches it.
    #[inline]
    fn bytes(self, value: &[u8]) -> Self {
        let (words, tail) = value.as_chunks::<4>();
        let hash = words.iter().fold(self, |hash, word| hash.word(u32::from_le_bytes(*word)));
        tail.iter().fold(hash, |hash, byte| hash.word(byte.cast_signed() as u32)).finish(value.len())
    }

    fn null(self) -> Self {
        self
    }

    fn nested(self, _length: usize) -> Self {
        self
    }
}

/// 64 well-mixed bits that stand for a key. Unlike Spark's hash, it tells `(NULL, 1)` from `(1, NULL)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub(crate) u64);

impl Fingerprint {
    /// A bijection of `word`, so two integers never share a fingerprint.
    #[inline]
    fn mix(self, word: u64) -> Self {
        let hash = self.0 ^ word;
        let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(hash ^ (hash >> 31))
    }
}

impl Default for Fingerprint {
    fn default() -> Self {
        Self(0x6d1c_93a7_f04b_58e3)
    }
}

impl KeyHash for Fingerprint {
    #[inline]
    fn int(self, value: i32) -> Self {
        self.long(value.into())
    }

    #[inline]
    fn long(self, value: i64) -> Self {
        self.mix(value.cast_unsigned())
    }

    #[inline]
    fn bytes(self, value: &[u8]) -> Self {
        Self(foldhash::quality::FixedState::with_seed(self.0).hash_one(value))
    }

    #[inline]
    fn null(self) -> Self {
        self.mix(0xb3e7_41d9_2c85_a6f1)
    }

    fn nested(self, length: usize) -> Self {
        self.mix(length as u64)
    }
}
