-- Python fetches a committed table for itself, and keeps the rows if their checksum is the statement's.
-- Otherwise they are fed. Anything but a table must be read only once, since it may be slow or a stream.
-- Only a table has a rowid that is not among its columns; elsewhere that name finds the outer text.
WITH logit_seen AS (
    SELECT count(*) AS n_rows, sum(_logit_sql_hash) AS total
    FROM ($hashed), (SELECT '' AS rowid)
    WHERE typeof((SELECT rowid FROM $table)) = 'BIGINT' AND typeof((SELECT rowid FROM (FROM $table))) = 'VARCHAR'
),
logit_fetched AS MATERIALIZED (
    SELECT n_rows, $fetch(token, $call, ($columns), n_rows, total::VARCHAR) AS kept FROM logit_statement, logit_seen
)
SELECT if(kept, n_rows, ($fed, (FROM logit_fetched WHERE NOT kept))) FROM logit_fetched
