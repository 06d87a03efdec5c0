//! What `hash(...)` returned in Spark 4.3.0, for each type.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DurationMicrosecondArray, Int32Array, ListArray, MapArray, StringArray, StructArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::arrow::datatypes::TimeUnit::Microsecond;
use unskew::profile::hash_keys;
use unskew_core::SparkHash;

fn hashes(columns: &[ArrayRef]) -> Vec<i32> {
    hash_keys(columns).unwrap().into_iter().map(SparkHash::value).collect()
}

/// Casts each text to the type. A NULL of any type leaves the seed, 42.
#[track_caller]
fn check(data_type: DataType, cases: &[(&str, i32)]) {
    let texts: StringArray = cases.iter().map(|(text, _)| Some(text)).chain([None]).collect();
    let expected: Vec<i32> = cases.iter().map(|(_, hash)| *hash).chain([42]).collect();
    assert_eq!(hashes(&[cast(&texts, &data_type).unwrap()]), expected);
}

#[test]
fn scalars_hash_as_in_spark() {
    check(Boolean, &[("true", -559580957), ("false", 933211791)]);
    check(Int8, &[("-128", 1110053733), ("7", 1079293707)]);
    check(Int16, &[("-300", -1692660704)]);
    check(Int32, &[("0", 933211791), ("-1", -1604776387), ("2147483647", 133916647)]);
    check(Int64, &[("0", -1670924195), ("-1", -939490007), ("9007199254740993", 1386081767)]);
    check(Float32, &[("1.5", -221251528), ("0.0", 933211791), ("-0.0", 933211791), ("NaN", -349261430)]);
    check(
        Float64,
        &[("-2.25", 170083257), ("0.0", -1670924195), ("-0.0", -1670924195), ("NaN", -1281358385), ("inf", 833680482)],
    );
    check(Decimal128(9, 2), &[("-12.34", 180183791)]);
    check(Decimal128(18, 0), &[("999999999999999999", -1795328666)]);
    check(
        Decimal128(19, 0),
        &[
            ("0", -783713497),
            ("-1", 1398487324),
            ("127", 1185089389),
            ("128", -544401882),
            ("-128", 775851899),
            ("-129", -771458971),
        ],
    );
    check(
        Decimal128(38, 6),
        &[
            ("12345678901234567890123456789012.345678", -1328266464),
            ("-99999999999999999999999999999999.999999", 1400911110),
        ],
    );
    check(
        Utf8View,
        &[
            ("", 142593372),
            ("a", 1485273170),
            ("abcd", -396302900),
            ("mch_amazon", 1869110374),
            ("né", 1279782602),
            ("日本語のとても長いキー", -1775198072),
        ],
    );
    check(Binary, &[("", 142593372), ("abcdé", 1633936390)]);
    check(Date32, &[("2026-05-30", 967395123), ("1969-12-31", -1604776387)]);
    check(Timestamp(Microsecond, Some("+00:00".into())), &[("2026-05-30 12:34:56.789012", 893506537)]);
    check(Timestamp(Microsecond, None), &[("1960-01-01 00:00:01", -2003266503)]);
    check(Dictionary(Int32.into(), Utf8.into()), &[("a", 1485273170)]);
    assert_eq!(hashes(&[Arc::new(DurationMicrosecondArray::from(vec![90_000_000]))]), [-1594188162]);
}

#[test]
fn composite_and_nested_keys_hash_as_in_spark() {
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None]));
    let letters: ArrayRef = Arc::new(StringArray::from(vec!["x", "x"]));
    assert_eq!(hashes(&[numbers.clone(), letters.clone()]), [-1305545736, -80340190]);
    let structs = StructArray::try_from(vec![("a", numbers), ("b", letters)]).unwrap();
    assert_eq!(hashes(&[Arc::new(structs.slice(0, 1))]), [-1305545736]);
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None, Some(3)]), Some(vec![])]);
    assert_eq!(hashes(&[Arc::new(lists)]), [1066699649, 42]);
    let map = MapArray::new_from_strings(["a", "b"].into_iter(), &Int32Array::from(vec![1, 2]), &[0, 2]).unwrap();
    assert_eq!(hashes(&[Arc::new(map)]), [-793797513]);
}
