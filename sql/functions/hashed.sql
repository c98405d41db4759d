-- The rows, each with its hash. Text is hashed as bytes, since a collation would make 'a' and 'A' alike.
-- The filler keeps both lists of columns from being empty. The last argument of hash is only XORed in,
-- so without the outer call two rows could swap it too easily. A user's macro may be called hash or encode.
SELECT
    * EXCLUDE (_logit_sql_of_values, _logit_sql_of_texts),
    system.hash(system.hash(_logit_sql_of_values, _logit_sql_of_texts)) AS _logit_sql_hash
FROM (
    SELECT
        *,
        system.hash(*COLUMNS(lambda name: NOT ($is_text))) AS _logit_sql_of_values,
        system.hash(UNPACK(system.encode(COLUMNS(lambda name: $is_text OR name = '$filler')::VARCHAR))) AS _logit_sql_of_texts
    FROM ($needed)
)
