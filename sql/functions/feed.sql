-- Sends rows to Python, a chunk at a time, and counts them.
SELECT count($feed((SELECT $address FROM logit_statement), logit_row)) FROM ($needed) AS logit_row
