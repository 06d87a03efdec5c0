//! Variables, table names, error spans and limits.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray, StructArray, TimestampNanosecondArray, UInt32Array,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Int32Type};
use datafusion::catalog::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use unskew_sql::{Query, TableName, display_column, function_names, quote_identifier, with_spark_semantics};

use crate::engine::Engine;

fn tables(sql: &str, vars: &[(&str, &str)]) -> Result<Vec<TableName>> {
    let vars = vars.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Ok(Query::parse(sql, &vars)?.tables())
}

fn name(text: &str) -> TableName {
    TableName::Name(text.into())
}

fn path(text: &str) -> TableName {
    TableName::Path(text.into())
}

async fn first_row(engine: &Engine, sql: &str) -> Result<Vec<String>> {
    let (schema, batches) = engine.run(sql).await?;
    let batch = concat_batches(&schema, &batches)?;
    batch.columns().iter().map(|column| Ok(display_column(column, "UTC")?.value(0).to_string())).collect()
}

#[test]
fn tables_are_listed_once_without_ctes() -> Result<()> {
    let sql = "WITH a AS (SELECT * FROM A JOIN b), b AS (SELECT * FROM a)
               SELECT (SELECT 1 FROM `C d`) FROM B, 'In/x.parquet', parquet.`In/y`,
                      range(3), (WITH e AS (SELECT 1) SELECT * FROM e), e";
    let expected = [name("a"), name("b"), name("c d"), path("In/x.parquet"), path("In/y"), name("e")];
    assert_eq!(tables(sql, &[])?, expected);
    Ok(())
}

#[test]
fn variables_are_replaced_as_text() -> Result<()> {
    let vars = [("table", "Sales"), ("day", "2024-01-02")];
    assert_eq!(
        tables("SELECT 1 FROM ${table}, 'in/${day}/*.csv' -- ${unused}", &vars)?,
        [name("sales"), path("in/2024-01-02/*.csv")]
    );
    for sql in ["SELECT ${missing}", "SELECT 'a${missing}'"] {
        assert!(tables(sql, &vars).unwrap_err().to_string().contains("${missing} has no value"), "{sql}");
    }
    Ok(())
}

#[tokio::test]
async fn errors_point_at_the_mistake() -> Result<()> {
    let engine = Engine::new("UTC", 1).await?;
    for (sql, culprit, message) in [
        ("SELECT id,\n  upper(nam) FROM staff", "nam", "unknown column `nam`; did you mean `Name`?"),
        ("SELECT s.pya FROM staff s", "s.pya", "unknown column `s.pya`; did you mean `s.Pay`?"),
        ("SELECT 1 FROM staff JOIN dept", "dept", "unknown table `dept`"),
        ("SELECT lowr(name) FROM staff", "lowr", "unknown or unsupported function `lowr`; did you mean `lower`?"),
        ("SELECT id FROM staff WHERE id = = 1", "=", "syntax error: expected an expression, found ="),
        ("SELECT id, FROM staff", "FROM", "syntax error: expected an expression, found FROM"),
        ("SELECT 'é', 'open", "'", "syntax error: unterminated string literal"),
        ("DROP TABLE staff", "DROP", "only queries are supported: expected SELECT, WITH or VALUES, found DROP"),
    ] {
        let error = engine.plan(sql).unwrap_err();
        let diagnostic = error.diagnostic().unwrap();
        let span = diagnostic.span.unwrap();
        let line = sql.lines().nth(span.start.line as usize - 1).unwrap();
        let marked: String =
            line.chars().take(span.end.column as usize - 1).skip(span.start.column as usize - 1).collect();
        assert_eq!((marked.as_str(), diagnostic.message.as_str()), (culprit, message));
    }
    Ok(())
}

/// SQL that grows deeper with `levels`, in each of the ways that it can.
fn deep_queries(levels: usize) -> Vec<String> {
    let wrapped = |before: &str, core: &str, after: &str, levels| {
        format!("{}{core}{}", before.repeat(levels), after.repeat(levels))
    };
    let numbered = |text: &str, levels| {
        (1..levels).map(|n| text.replace('#', &n.to_string()).replace('@', &(n - 1).to_string())).collect::<String>()
    };
    vec![
        format!("SELECT {} FROM staff", wrapped("abs(", "pay", ")", levels / 2)),
        format!("SELECT {} FROM staff", wrapped("CASE WHEN id > 0 THEN ", "id", " END", levels / 3)),
        format!("SELECT id{} FROM staff", " + id".repeat(levels / 2)),
        format!("SELECT id FROM staff WHERE id = 0{}", numbered(" OR pay > #", levels)),
        format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(levels)),
        wrapped("SELECT id + 1 AS id FROM (", "SELECT id FROM staff", ")", levels / 5),
        format!("SELECT count(*) FROM staff t0{}", numbered(" LEFT JOIN staff t# ON t#.id = t@.id", levels / 4)),
        format!(
            "WITH c0 AS (SELECT 1 id){} SELECT * FROM c{}",
            numbered(", c# AS (SELECT max(id) id FROM c@)", levels / 4),
            levels / 4 - 1
        ),
    ]
}

#[tokio::test]
async fn sql_runs_up_to_the_limits_and_is_refused_beyond() -> Result<()> {
    let engine = Engine::new("UTC", 2).await?;
    for sql in deep_queries(195) {
        assert_eq!(first_row(&engine, &sql).await?.len(), 1);
    }
    for sql in deep_queries(5000) {
        assert!(engine.plan(&sql).unwrap_err().to_string().contains("too deep"), "{}", &sql[..60]);
    }
    // DataFusion would merge these projections into one expression.
    let step = format!("SELECT id{} AS id FROM (", " + 1".repeat(50));
    let stacked = format!("{}SELECT id FROM staff{}", step.repeat(10), ")".repeat(10));
    assert!(engine.plan(&stacked).unwrap_err().to_string().contains("too deep"));
    Ok(())
}

#[tokio::test]
async fn sql_that_doubles_at_each_level_is_refused() -> Result<()> {
    let engine = Engine::new("UTC", 1).await?;
    let ctes: String =
        (1..40).map(|n| format!(", c{n} AS (SELECT * FROM c{0} UNION ALL SELECT * FROM c{0})", n - 1)).collect();
    let aliases: String = (1..40).map(|n| format!(", a{0} + a{0} AS a{n}", n - 1)).collect();
    for sql in
        [format!("WITH c0 AS (SELECT 1){ctes} SELECT * FROM c39"), format!("SELECT id AS a0{aliases} FROM staff")]
    {
        assert!(engine.plan(&sql).unwrap_err().to_string().contains("too large"));
    }
    Ok(())
}

#[tokio::test]
async fn columns_of_other_arrow_types_get_spark_types() -> Result<()> {
    let point = (Arc::new(Field::new("X", DataType::Int32, true)), Arc::new(Int32Array::from(vec![3])) as ArrayRef);
    let batch = RecordBatch::try_from_iter([
        ("odd `name`", Arc::new(StringArray::from(vec!["a"])) as ArrayRef),
        ("code", Arc::new(DictionaryArray::<Int32Type>::from_iter(["b"]))),
        ("size", Arc::new(UInt32Array::from(vec![u32::MAX]))),
        ("seen", Arc::new(TimestampNanosecondArray::from(vec![1_000_000_000]).with_timezone("+01:00"))),
        ("point", Arc::new(StructArray::from(vec![point]))),
    ])?;
    let mut engine = Engine::new("UTC", 1).await?;
    engine.tables.insert(path("x.parquet"), Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?));
    let sql = format!(
        "SELECT upper({}) || code, size + 1, seen, point, t.point.x + 1 FROM 'x.parquet' t",
        quote_identifier("odd `name`")
    );
    assert_eq!(first_row(&engine, &sql).await?, ["Ab", "4294967296", "1970-01-01 00:00:01", "{3}", "4"]);
    Ok(())
}

#[test]
fn the_manual_lists_every_function() -> Result<()> {
    let manual = std::fs::read_to_string("../../docs/sql.md")?;
    assert_eq!(function_names().filter(|name| !manual.contains(&format!("`{name}`"))).collect::<Vec<_>>(), [""; 0]);
    Ok(())
}

#[test]
fn an_unknown_time_zone_is_named() {
    let error = with_spark_semantics(SessionStateBuilder::new(), "Mars/Base").unwrap_err();
    assert!(error.to_string().contains("unknown time zone `Mars/Base`"));
}
