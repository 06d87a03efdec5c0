use unskew::Strategy::{Auto, Off};
use unskew_core::report::FixKind;

use crate::support::{Shops, local, partitioned};

fn join(hint: &str) -> String {
    format!("SELECT /*+ {hint} */ t.id, s.city FROM sales t JOIN shops s ON t.shop = s.shop WHERE t.id < 4000")
}

#[tokio::test]
async fn a_broadcast_hint_names_a_table_or_an_alias_and_outranks_the_limit() {
    let shops = Shops::new().await;
    let expected = shops.run(&join(""), local(Off)).await.rows;
    for hint in ["BROADCAST(s)", "broadcastJoin(SHOPS)", "MAPJOIN(`S`)", "BROADCAST('shops')", "BROADCAST(t)"] {
        let run = shops.run(&join(hint), partitioned(Auto, 0)).await;
        assert_eq!((run.count(FixKind::Broadcast), run.busiest_task(), &run.notices), (1, 0, &vec![]), "{hint}");
        assert_eq!(run.report.fixes[0].broadcast_bytes > 30_000, hint == "BROADCAST(t)");
        assert!(run.rows == expected, "{hint}");
    }
    assert_eq!(shops.run(&join("BROADCAST(s)"), partitioned(Off, 0)).await.report.fixes, []);
}

#[tokio::test]
async fn a_broadcast_hint_is_for_one_join_of_its_own_relation() {
    let shops = Shops::new().await;
    for sql in [
        "SELECT /*+ BROADCAST(b) */ a.fee FROM shops a LEFT JOIN shops b ON a.fee = b.city",
        "SELECT /*+ BROADCAST(s) */ o.channel, r.fee FROM offers o JOIN shops s USING (shop) JOIN shops r ON r.fee = s.city",
        "WITH c AS (SELECT shop, max(fee) AS fee FROM shops GROUP BY shop)
         SELECT /*+ BROADCAST(c) */ fee FROM offers LEFT JOIN c USING (shop)",
        "SELECT /*+ BROADCAST(d) */ a.fee FROM shops a LEFT JOIN (SELECT channel FROM offers JOIN shops USING (shop) WHERE fee = 1) d
         ON a.city = d.channel",
        "SELECT shop FROM offers WHERE shop IN (SELECT /*+ BROADCAST(shops) */ shop FROM shops WHERE city = 0)",
        "SELECT fee FROM offers LEFT JOIN (SELECT /*+ BROADCAST */ * FROM shops) s USING (shop)",
    ] {
        let run = shops.check(sql, partitioned(Auto, 0)).await;
        assert_eq!((run.count(FixKind::Broadcast), run.notices), (1, vec![]), "{sql}");
    }
}

#[tokio::test]
async fn a_hint_that_cannot_be_followed_gives_a_notice_and_the_same_rows() {
    let shops = Shops::new().await;
    let sql = |hint: &str| {
        format!("SELECT /*+ {hint} */ s.city, o.channel FROM shops s LEFT JOIN offers o ON s.fee = o.channel")
    };
    let expected = shops.run(&sql(""), local(Off)).await.rows;
    for (hint, named) in [
        ("BROADCAST(s)", "each copy would repeat"),
        ("BROADCAST(nobody)", "BROADCAST(nobody)"),
        ("BROADCAST(1 + 1)", "no such table"),
        ("REPARTITION(3)", "REPARTITION"),
        ("BROADCAST(s", "cannot be read"),
        ("it's", "cannot be read"),
        ("SKEW", "names no table"),
        ("SKEW('s', 'nothing')", "nothing"),
        ("SKEW('s', 'city')", "as keys"),
        ("SKEW('s', 'fee', rand())", "not a constant"),
        ("SKEW('s', ('fee', 'city'), (1, 2, 3))", "one value for each column"),
    ] {
        let run = shops.run(&sql(hint), partitioned(Auto, 0)).await;
        assert!(run.notices.len() == 1 && run.notices[0].contains(named), "{hint}: {:?}", run.notices);
        assert!(run.rows == expected && run.count(FixKind::Broadcast) == 0, "{hint}");
    }
    let alone = shops.run("SELECT /*+ BROADCAST(shops) */ count(*) FROM shops", local(Auto)).await;
    assert!(alone.notices[0].contains("no join"));
}
