-- A composite key, whose hottest values are in the last file only, and a condition on both sides.
SELECT d.carrier, e.event_date, count(*) AS misses, sum(e.latency_ms - d.target_ms) AS excess_ms
FROM events e JOIN site_days d ON e.site_id = d.site_id AND e.event_date = d.service_date
WHERE e.latency_ms > d.target_ms
GROUP BY d.carrier, e.event_date
