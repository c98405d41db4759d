-- Sends rows to Python, a chunk at a time, and counts them.
SELECT count($feed((SELECT $address FROM logit_statement), _logit_sql_row)) FROM ($needed) AS _logit_sql_row
