-- A result table. The rows flow to Python inside the caller's own statement, so they are exactly
-- the rows that it sees. The lease's scan is left unfinished: DuckDB ends it with the statement,
-- even after an error or a cancel, and that frees the rows.
WITH logit_statement AS MATERIALIZED (FROM $lease LIMIT 1),
logit_answer AS MATERIALIZED (
    SELECT $finish((SELECT token FROM logit_statement), $call, ($fed), ($columns), ($models)) AS answer
)
SELECT $selection
FROM (
    SELECT unnest(CASE WHEN answer.problem IS NULL THEN answer.rows ELSE error(answer.problem) END) AS result
    FROM logit_answer
)
