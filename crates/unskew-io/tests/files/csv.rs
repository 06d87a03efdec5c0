use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Files, assert_says};

async fn rows_of(text: &str) -> Vec<String> {
    Files::new().put("t.csv", text).rows("t.csv").await
}

async fn error_of(text: impl AsRef<[u8]>) -> String {
    Files::new().put("t.csv", text).error("t.csv").await
}

#[tokio::test]
async fn files_as_people_save_them_read_alike() {
    let variants = [
        "id,name,day,amount\n1,Ann,2024-01-31,1234.5\n2,,2024-02-01,\n",
        "\u{feff}id,name,day,amount\r\n1,Ann,2024-01-31,1234.5\r\n\r\n2,,2024-02-01,\r\n,,,\r\n",
        "id\tname\tday\tamount\r1\tAnn\t2024/01/31\t1,234.5\r2\t\t2024/02/01\tn/a",
        "id;name;day;amount\n1;Ann;31.01.2024;1.234,5\n2;;01.02.2024;\n",
        "sep=|\n id | name | day | amount \n1|Ann|1/31/2024|1 234,50\n2||2/1/2024|NULL\n",
        "Sales, January\n\nid;name;day;amount;\n1;Ann;31 Jan 2024;1234,5;\n2;;1 Feb 2024;;\n",
        "Sales,,,\nid,name,day,amount\n1,Ann,\"Jan 31, 2024\",1.2345e3\n2,,\"Feb 1, 2024\",\n",
        "# Exported today\n# Source: shop\nid, name, day, amount\n1, \"Ann\", 31/01/2024, 1234.5\n2, , 01/02/2024, \n",
        "\"id\",\"name\",\"day\",\"amount\"\n\"1\",\"Ann\",\"2024-01-31\",\"1234.5\"\n\"2\",\"\",\"2024-02-01\",\"\"\n",
    ];
    for text in variants {
        let files = Files::new();
        files.put("t.csv", text);
        assert_eq!(
            files.schema("t.csv").await,
            ["id Int64", "name Utf8View", "day Date32", "amount Float64"],
            "{text}"
        );
        assert_eq!(files.rows("t.csv").await, ["1|Ann|2024-01-31|1234.5", "2|NULL|2024-02-01|NULL"], "{text}");
    }
}

#[tokio::test]
async fn keys_and_long_numbers_keep_their_identity() {
    let text = "a,b,c,d,e\n00123,12345678901234567890,+4912,12345678901234567.89,NA\n123,1,5,1.00,DE\n";
    assert_eq!(rows_of(text).await, ["00123|12345678901234567890|+4912|12345678901234567.89|NA", "123|1|5|1.00|DE"]);
}

#[tokio::test]
async fn negative_amounts_are_read_as_accountants_write_them() {
    assert_eq!(rows_of("a,b\n(1.50),(1)\n2.25-,2-\n\u{2212}3,3\n").await, ["-1.5|(1)", "-2.25|2-", "-3.0|3"]);
}

#[tokio::test]
async fn quotes_are_read_as_excel_and_spark_write_them() {
    assert_eq!(rows_of(r#"5,"a \"b\"""#).await, [r#"5|a "b""#]);
    assert_eq!(rows_of("a,b\n\"x,\n\"\"y\"\"\",\"\"\n5\" disk,\"c:\\\"\n").await, ["5\" disk|c:\\", "x,\n\"y\"|"]);
    assert_eq!(rows_of("a,b\n\"say \\\"hi\\\", \\\\\",x\n").await, ["say \"hi\", \\|x"]);
}

#[tokio::test]
async fn a_first_row_of_data_is_not_lost_as_a_header() {
    assert_eq!(rows_of("17,a\n18,b\n").await, ["17|a", "18|b"]);
    assert_eq!(rows_of("1,a\n2,b\n").await, ["1|a", "2|b"]);
    assert_eq!(rows_of("a,1\nb,2\n").await, ["a|1", "b|2"]);
    assert_eq!(rows_of("shop,2023,2024\na,1,2\n").await, ["a|1|2"]);
    assert_eq!(rows_of(",0,1\n0,5,6\n").await, ["0|5|6"]);
    assert_eq!(Files::new().put("t.csv", "a,b\nc,d\n").rows("t.csv?header=false").await, ["a|b", "c|d"]);
}

#[tokio::test]
async fn times_without_an_offset_are_in_the_session_zone() {
    let files = Files { zone: "Europe/Berlin", ..Files::new() };
    files
        .put("t.csv", "at\n2024-03-31 02:30:00\n2024-06-01T00:00:00.25Z\n2024-07-01 1:05 PM +0530\n2024-10-27 02:30\n");
    let expected = [
        "2024-03-31T03:30:00+02:00",
        "2024-06-01T02:00:00.250+02:00",
        "2024-07-01T09:35:00+02:00",
        "2024-10-27T02:30:00+02:00",
    ];
    assert_eq!(files.rows("t.csv").await, expected);
}

#[tokio::test]
async fn an_ambiguous_column_stops_only_the_queries_that_read_it() {
    let files = Files::new();
    files.put("t.csv", "id;day;amount\n1;01/01/2024;7\n2;01/02/2024;1.234\n");
    assert_eq!(files.query("t.csv", "SELECT sum(id) FROM t").await, ["3"]);
    assert_says(files.error("t.csv").await, &["t.csv", "line 3", "01/02/2024", "`day`", "?dates=dmy"]);
    assert_says(files.error("t.csv?dates=dmy").await, &["line 3", "1.234", "?decimal=comma"]);
    assert_eq!(files.rows("t.csv?dates=mdy&decimal=comma").await[1], "2|2024-01-02|1234");
    assert_eq!(files.rows("t.csv?dates=dmy&decimal=point").await[1], "2|2024-02-01|1.234");
    assert_eq!(files.rows("t.csv?types=text").await[1], "2|01/02/2024|1.234");
}

#[tokio::test]
async fn broken_files_are_named_with_the_line() {
    assert_says(error_of("a,b\n1,x\n2,y,z\n").await, &["t.csv", "line 3", "expected 2 fields", "found 3"]);
    assert_says(error_of("a,b\r\n1,x\r\n2").await, &["line 3", "found 1"]);
    assert_says(error_of("a,b\nx,y,z\nu,v,w\n").await, &["line 2", "found 3"]);
    assert_says(error_of("a,b\n1,\"x\n2,y\n").await, &["line 2", "never closed"]);
    assert_says(error_of(b"a,b\n1,caf\xe9\n").await, &["line 2", "UTF-8"]);
    assert_says(error_of("far,heavy\nkm,kg\n1,2\n3,4\n").await, &["line 2", "units"]);
    assert_says(error_of("a,A\n1,2\n").await, &["two columns named `A`"]);
    assert_says(error_of("").await, &["t.csv", "empty"]);
    assert_says(error_of("shop,n\na,1\nb,2\nTotal,3\n").await, &["line 4", "totals"]);
    assert_eq!(rows_of("shop,n\na,1\nb,2\nTotal,7\n").await.len(), 3);
}

#[tokio::test]
async fn files_are_matched_by_column_name_and_keep_their_own_spelling() {
    let files = Files::new();
    files
        .put("t/a.csv", "id,amount\n1,2.5\n")
        .put("t/b.csv", "AMOUNT;note;id\n3,5;x;007\n")
        .put("t/c.csv", "id,amount\n");
    assert_eq!(files.rows("t").await, ["007|3.5|x", "1|2.5|NULL"]);
}

/// Several blocks, with line breaks in quotes all through, and types that change in the last row.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_file_is_split_between_records() {
    let note = "\"one,\n\"\"two\"\"\n3,4,5\n and some more text to fill the blocks\"";
    let rows: String = (0..30_000).map(|row| format!("{row},{row},{note}\n")).collect();
    let text = format!("amount,code,note\n{rows}0.5,x,y\n");
    let files = Files::new();
    files.put("t.csv", &text);
    for (name, compression) in [("t.csv.gz", FileCompressionType::GZIP), ("t.csv.zst", FileCompressionType::ZSTD)] {
        let packed = compression.convert_to_compress_stream(stream::iter([Ok(text.clone().into())]).boxed()).unwrap();
        let packed = packed.try_collect::<Vec<_>>().await.unwrap().concat();
        files.put(name, &packed).put(&format!("cut-{name}"), &packed[..packed.len() / 2]);
        assert_says(files.error(&format!("cut-{name}")).await, &["cut-t.csv", "cannot be read"]);
    }
    for name in ["t.csv", "t.csv.gz", "t.csv.zst"] {
        let sql = "SELECT count(*), sum(amount), max(code), count(DISTINCT note) FROM t";
        assert_eq!(files.query(name, sql).await, ["30001|449985000.5|x|2"], "{name}");
    }
}
