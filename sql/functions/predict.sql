-- Scoring. A model that could be read when the statement was bound runs as plain SQL, once the
-- statement has been seen to hold that same model. Any other is scored by a Python function.
WITH logit_statement AS MATERIALIZED (FROM $lease LIMIT 1),
logit_loaded AS MATERIALIZED (
    SELECT
        $address AS _logit_sql_address,
        CASE WHEN answer.problem IS NULL THEN answer.foreseen ELSE error(answer.problem) END AS _logit_sql_foreseen
    FROM (SELECT token, $load(token, $call, ($columns), ($models)) AS answer FROM logit_statement)
),
logit_rows AS NOT MATERIALIZED (
    SELECT
        _logit_sql_row.*,
        _logit_sql_foreseen,
        CASE WHEN NOT _logit_sql_foreseen THEN $score(_logit_sql_address, $handed) END AS _logit_sql_by_python
    FROM $source AS _logit_sql_row, logit_loaded
)
SELECT * EXCLUDE (_logit_sql_foreseen, _logit_sql_by_python, _logit_sql_in_sql$hidden)$replaced, $selection
FROM (SELECT *, $in_sql AS _logit_sql_in_sql FROM $staged)
