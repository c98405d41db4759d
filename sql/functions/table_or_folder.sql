-- A bare name is a folder only where the caller has no table of that name. Binding it shows that,
-- but for a CTE, which only the text of the statement or of a view gives away.
FROM query(CASE WHEN (json_serialize_plan($probe) ->> 'error_type') = 'catalog' THEN $as_folder ELSE $as_table END)
WHERE CASE WHEN (json_serialize_plan($probe) ->> 'error_type') = 'catalog' AND regexp_matches(
    concat(current_query(), (SELECT string_agg(sql) FROM duckdb_views() WHERE NOT internal)), $cte, 'i'
) THEN error($refusal) ELSE true END
