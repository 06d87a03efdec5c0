-- A semi join on a nullable key, against a table that repeats some keys.
SELECT e.site_id, count(*) AS events, sum(e.cost) AS cost, min(e.latency_ms) AS fastest_ms
FROM events e
WHERE EXISTS (SELECT 1 FROM flagged_sessions f WHERE f.session_id = e.session_id)
GROUP BY e.site_id
