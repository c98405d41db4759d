-- The rows, each with its hash. Text is hashed as bytes, since a collation would make 'a' and 'A' alike.
-- The filler keeps both lists of columns from being empty. The last argument of hash is only XORed in,
-- so without the outer call two rows could swap it too easily.
SELECT * EXCLUDE (logit_of_values, logit_of_texts), hash(hash(logit_of_values, logit_of_texts)) AS logit_hash
FROM (
    SELECT
        *,
        hash(*COLUMNS(lambda name: NOT ($is_text))) AS logit_of_values,
        hash(UNPACK(encode(COLUMNS(lambda name: $is_text OR name = '$filler')::VARCHAR))) AS logit_of_texts
    FROM ($needed)
)
