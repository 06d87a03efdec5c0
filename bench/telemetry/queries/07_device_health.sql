-- One group for every device: three are huge, and the rest have about five rows each.
SELECT device_id, count(*) AS events, count(error_code) AS errors, max(latency_ms) AS slowest_ms,
       max(event_date) AS last_seen
FROM events
GROUP BY device_id
