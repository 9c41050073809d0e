-- Reads the tables that pipeline.toml loads.
SELECT c.segment, count(*) AS orders, sum(e.quantity * p.price_usd) AS total_usd
FROM events e
JOIN customers c ON c.customer_id = upper(e.customer_id)
JOIN products p USING (sku)
GROUP BY c.segment
ORDER BY total_usd DESC
