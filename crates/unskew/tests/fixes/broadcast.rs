use unskew::Strategy::{Auto, Broadcast, Off};
use unskew_core::report::FixKind;

use crate::support::{Shops, batches, fixed, local, partitioned, sorted_rows};

const JOIN: &str = "SELECT t.id, s.city FROM sales t JOIN shops s ON t.shop = s.shop";
/// The names `s0` to `s999` with 4 bytes each, and a BIGINT.
const SHOP_BYTES: u64 = 3890 + 1000 * (4 + 8);

#[tokio::test]
async fn the_busiest_task_shrinks() {
    let shops = Shops::new().await;
    let before = shops.check(JOIN, partitioned(Off, 1 << 20)).await;
    let after = shops.check(JOIN, partitioned(Auto, 1 << 20)).await;
    assert!(before.report.fixes.is_empty() && before.busiest_task() > 12_000);
    assert_eq!((after.count(FixKind::Broadcast), after.busiest_task()), (1, 0));
}

#[tokio::test]
async fn the_limit_is_in_decoded_bytes() {
    let shops = Shops::new().await;
    let fits = shops.run(JOIN, partitioned(Auto, SHOP_BYTES)).await;
    assert_eq!(fits.report.fixes[0].broadcast_bytes, SHOP_BYTES);
    assert_eq!(fits.report.fixes[0].keys, ["shop"]);
    assert_eq!(shops.run(JOIN, partitioned(Auto, SHOP_BYTES - 1)).await.count(FixKind::Broadcast), 0);
}

#[tokio::test]
async fn a_filter_counts_for_what_it_really_drops() {
    let shops = Shops::new().await;
    let options = partitioned(Auto, SHOP_BYTES / 2);
    let few = shops.check(&format!("{JOIN} WHERE s.city = 1"), options.clone()).await;
    let most = shops.check(&format!("{JOIN} WHERE s.city <> 1"), options).await;
    assert_eq!((few.count(FixKind::Broadcast), most.count(FixKind::Broadcast)), (1, 0));
}

#[tokio::test]
async fn a_preserved_side_is_never_broadcast() {
    let shops = Shops::new().await;
    for (from, broadcasts) in [
        ("sales t LEFT JOIN shops s", 1),
        ("sales t LEFT SEMI JOIN shops s", 1),
        ("sales t LEFT ANTI JOIN shops s", 1),
        ("shops s RIGHT JOIN sales t", 1),
        ("sales t RIGHT JOIN shops s", 0),
        ("sales t FULL JOIN shops s", 0),
        ("shops s LEFT SEMI JOIN sales t", 0),
        ("shops s LEFT ANTI JOIN sales t", 0),
    ] {
        let sql = format!("SELECT * FROM {from} ON t.shop = s.shop");
        assert_eq!(shops.check(&sql, partitioned(Auto, 50_000)).await.count(FixKind::Broadcast), broadcasts, "{from}");
    }
}

#[tokio::test]
async fn forced_it_ignores_the_limit_but_not_the_answer() {
    let shops = Shops::new().await;
    let inner = shops.check(JOIN, partitioned(Broadcast, 0)).await;
    assert_eq!((inner.count(FixKind::Broadcast), inner.notices.len()), (1, 0));

    let full = shops.check(&JOIN.replace("JOIN", "FULL JOIN"), partitioned(Broadcast, 0)).await;
    assert_eq!(full.report.fixes, []);
    assert!(full.notices[0].contains("would change the answer"), "{:?}", full.notices);
}

#[tokio::test]
async fn a_full_join_without_keys_runs_as_one_task() {
    let sql = "SELECT * FROM (SELECT * FROM shops WHERE fee < 3) s FULL JOIN sales t ON t.id < s.city";
    let run = Shops::new().await.check(sql, partitioned(Auto, 1 << 20)).await;
    let join = run.report.stages.iter().find(|stage| stage.name.contains("join")).unwrap();
    assert_eq!((join.tasks.len(), run.report.fixes.len()), (1, 0));
    assert!(run.notices[0].contains("one task"), "{:?}", run.notices);
}

#[tokio::test]
async fn a_null_aware_anti_join_runs_as_one_task() {
    let context = fixed(partitioned(Broadcast, 0));
    batches(&context, "CREATE TABLE a (k INT) AS VALUES (1), (2), (NULL)").await;
    let sql = "SELECT k FROM a WHERE k NOT IN (SELECT k + 1 FROM a WHERE k > 0 GROUP BY k)";
    let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    assert_eq!(plan.properties().partitioning.partition_count(), 1);
    assert_eq!(sorted_rows(&batches(&context, sql).await), ["1"]);
}

#[tokio::test]
async fn the_local_plan_builds_on_the_smaller_side() {
    let shops = Shops::new().await;
    let cities: String = (0..7).map(|city| format!("{city},c{city}\n")).collect();
    std::fs::write(shops.0.path().join("cities.csv"), format!("city,name\n{cities}")).unwrap();
    for sql in [
        JOIN,
        "SELECT t.id, s.city FROM shops s LEFT JOIN sales t ON t.shop = s.shop",
        "SELECT t.id, c.name FROM sales t JOIN cities c ON t.id = c.city",
        "SELECT t.id, s.city, o.channel FROM shops s JOIN sales t ON t.shop = s.shop JOIN offers o ON o.channel = t.id",
    ] {
        let fixes = shops.check(sql, local(Auto)).await.report.fixes;
        assert_eq!(fixes.len(), sql.matches("JOIN").count(), "{sql}");
        assert!(fixes.iter().all(|fix| (1..50_000).contains(&fix.broadcast_bytes)), "{sql}: {fixes:?}");
    }
}
