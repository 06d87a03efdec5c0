-- Many to many: the hot error code has 30 rules, and an extra join condition decides which of them fire.
SELECT r.team, count(*) AS alerts, max(e.latency_ms) AS slowest_ms, sum(e.cost) AS cost
FROM events e JOIN alert_rules r ON e.error_code = r.error_code AND e.latency_ms >= r.threshold_ms
GROUP BY r.team
