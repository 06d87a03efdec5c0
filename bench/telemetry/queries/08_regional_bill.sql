-- Zipf keys into a small table, with a filter on the large one and CASE in the totals.
SELECT s.region, count(*) AS events,
       sum(CASE WHEN e.status = 'retried' THEN e.cost + s.retry_fee ELSE e.cost END) AS billed,
       sum(CASE WHEN e.error_code IS NULL THEN 0 ELSE 1 END) AS errors
FROM events e JOIN sites s ON e.site_id = s.site_id
WHERE e.status <> 'dropped' AND e.payload_bytes >= 1024
GROUP BY s.region
