-- An outer join on sparse 64-bit ids: 40% are NULL, and 200 bots share 30%.
SELECT s.app_version, count(*) AS events, avg(e.latency_ms) AS mean_ms, max(e.latency_ms - s.baseline_ms) AS worst_ms
FROM events e LEFT JOIN sessions s ON e.session_id = s.session_id
GROUP BY s.app_version
