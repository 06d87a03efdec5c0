-- A chain of two joins: a large table by UUID, where three devices hold half of the rows, then a small one.
SELECT t.industry, t.tier, count(*) AS events, sum(e.cost) AS cost, sum(e.payload_bytes) AS bytes
FROM events e
JOIN devices d ON e.device_id = d.device_id
JOIN tenants t ON d.tenant_id = t.tenant_id
GROUP BY t.industry, t.tier
