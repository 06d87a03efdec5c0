-- An anti join against a large table by UUID, which keeps 1% of the rows.
SELECT e.event_date, e.status, count(*) AS events, sum(e.payload_bytes) AS bytes
FROM events e
WHERE NOT EXISTS (SELECT 1 FROM devices d WHERE d.device_id = e.device_id)
GROUP BY e.event_date, e.status
