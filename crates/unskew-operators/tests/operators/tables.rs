//! Seeded tables with hot keys, NULLs and extreme values, stored in many ways.

use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};
use proptest::prelude::*;

/// Columns that can be keys. Each is a function of one drawn number, so two tables share values.
pub const KEYS: [&str; 14] = [
    "small", "dense", "sparse", "extreme", "day", "hour", "price", "huge", "short", "long", "mixed", "flag", "real",
    "tiny",
];

#[derive(Clone, Debug)]
pub struct Table {
    pub rows: usize,
    pub distinct: u64,
    pub hot_percent: u64,
    pub null_percent: u64,
    pub seed: u64,
    pub storage: Storage,
}

#[derive(Clone, Debug)]
pub enum Storage {
    Memory,
    Parquet { row_group: usize, page: usize, dictionary_bytes: usize, version_2: bool, compression: Compression },
}

pub fn storage() -> impl Strategy<Value = Storage> {
    let compression = vec![Compression::SNAPPY, Compression::UNCOMPRESSED, Compression::ZSTD(Default::default())];
    let parquet = (
        prop::sample::select(vec![90, 100_000]),
        prop::sample::select(vec![37, 100_000]),
        // None, one that overflows into plain pages, and one that holds everything.
        prop::sample::select(vec![0, 200, 1 << 20]),
        prop::bool::weighted(0.2),
        prop::sample::select(compression),
    );
    let parquet = parquet.prop_map(|(row_group, page, dictionary_bytes, version_2, compression)| Storage::Parquet {
        row_group,
        page,
        dictionary_bytes,
        version_2,
        compression,
    });
    prop_oneof![1 => Just(Storage::Memory), 4 => parquet]
}

pub fn table() -> impl Strategy<Value = Table> {
    let rows = prop_oneof![1 => 0..2usize, 8 => 2..300usize];
    let distinct = prop::sample::select(vec![1, 7, 120, 100_000]);
    let null_percent = prop::sample::select(vec![0, 0, 0, 20, 70, 100]);
    (rows, distinct, prop::sample::select(vec![0, 60]), null_percent, any::<u64>(), storage()).prop_map(
        |(rows, distinct, hot_percent, null_percent, seed, storage)| Table {
            rows,
            distinct,
            hot_percent,
            null_percent,
            seed,
            storage,
        },
    )
}

pub fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_add(1).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

impl Table {
    /// Many rows, in few row groups of large pages.
    pub fn large(rows: usize, distinct: u64, seed: u64) -> Self {
        let storage = Storage::Parquet {
            row_group: 25_000,
            page: 100_000,
            dictionary_bytes: 100_000,
            version_2: false,
            compression: Compression::SNAPPY,
        };
        Self { rows, distinct, hot_percent: 0, null_percent: 1, seed, storage }
    }

    fn draw(&self, row: usize, stream: u64) -> u64 {
        scramble(scramble(self.seed ^ stream) ^ row as u64)
    }

    fn column<T, A: Array + FromIterator<Option<T>> + 'static>(&self, stream: u64, of: impl Fn(i64) -> T) -> ArrayRef {
        let number =
            |row| if self.draw(row, 1) % 100 < self.hot_percent { 3 } else { self.draw(row, 2) % self.distinct };
        let value = |row| (self.draw(row, stream + 10) % 100 >= self.null_percent).then(|| of(number(row) as i64));
        Arc::new((0..self.rows).map(value).collect::<A>())
    }

    pub fn batch(&self) -> RecordBatch {
        let typed = |array: ArrayRef, data_type| cast(&array, &data_type).unwrap();
        let decimal = |array: ArrayRef, precision, scale| -> ArrayRef {
            let array = array.as_any().downcast_ref::<Decimal128Array>().unwrap().clone();
            Arc::new(array.with_precision_and_scale(precision, scale).unwrap())
        };
        let measures = Self { distinct: 1000, hot_percent: 0, seed: !self.seed, ..self.clone() };
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..self.rows as i64));
        let extreme = |n: i64| [i64::MIN, i64::MAX, 0][n as usize % 3] ^ (n / 3);
        let real = |n: i64| *[0.0, -0.0, f64::NAN, f64::INFINITY].get(n as usize).unwrap_or(&(n as f64 / 4.0));
        let huge = |n: i64| i128::from(n - 3) * i128::from(i64::MIN) * i128::from(n % 2) + i128::from(n / 2);
        let hours = self.column::<_, Int64Array>(5, |n| (n - 5) * 3_600_000_000);
        let columns = [
            ("id", ids),
            ("small", self.column::<_, Int32Array>(0, |n| n as i32 - 2)),
            ("dense", self.column::<_, Int64Array>(1, |n| n * 7 + 1000)),
            ("sparse", self.column::<_, Int64Array>(2, |n| scramble(n as u64) as i64)),
            ("extreme", self.column::<_, Int64Array>(3, extreme)),
            ("day", self.column::<_, Date32Array>(4, |n| 20_000 - n as i32)),
            ("hour", typed(hours, DataType::Timestamp(TimeUnit::Microsecond, None))),
            ("price", decimal(self.column::<_, Decimal128Array>(6, |n| i128::from(n) * 25 - 50), 12, 2)),
            ("huge", decimal(self.column::<_, Decimal128Array>(7, huge), 30, 3)),
            ("short", self.column::<_, StringArray>(8, |n| if n == 1 { String::new() } else { format!("k{n}") })),
            ("long", self.column::<_, StringArray>(9, |n| format!("a prefix longer than two words, é {n}"))),
            ("mixed", self.column::<_, StringArray>(10, |n| format!("{}{}", "\0é".repeat(n as usize % 8), n / 8))),
            ("flag", self.column::<_, BooleanArray>(11, |n| n % 2 == 0)),
            ("real", self.column::<_, Float64Array>(12, real)),
            ("tiny", self.column::<_, Int8Array>(13, |n| n as i8)),
            ("amount", decimal(measures.column::<_, Decimal128Array>(14, |n| i128::from(n) * 137 - 9000), 12, 2)),
            ("quantity", measures.column::<_, Int64Array>(15, |n| n % 50 - 5)),
            ("weight", measures.column::<_, Float64Array>(16, |n| n as f64 / 8.0)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, name != "id"))).unwrap()
    }
}

pub fn write_parquet(path: &Path, batch: &RecordBatch, storage: &Storage) {
    let &Storage::Parquet { row_group, page, dictionary_bytes, version_2, compression } = storage else { return };
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(row_group))
        .set_data_page_row_count_limit(page)
        .set_write_batch_size(page.min(1024))
        .set_dictionary_enabled(dictionary_bytes > 0)
        .set_dictionary_page_size_limit(dictionary_bytes.max(1))
        .set_writer_version(if version_2 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 })
        .set_compression(compression);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}
