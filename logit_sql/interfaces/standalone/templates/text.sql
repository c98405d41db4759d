-- Text, types and levels ---------------------------------------------------------------------------------------------

CREATE OR REPLACE MACRO _join(items, separator) AS coalesce(list_aggregate(items, 'string_agg', separator), '');
CREATE OR REPLACE MACRO _text(x) AS '''' || replace(x, '''', '''''') || '''';
CREATE OR REPLACE MACRO _name(x) AS '"' || replace(x, '"', '""') || '"';
CREATE OR REPLACE MACRO _trim(x) AS {{ trimmed }};
CREATE OR REPLACE MACRO _positions(items) AS range(1, len(items) + 1);
CREATE OR REPLACE MACRO _listing(items) AS
    _join(list_transform(items[:20], lambda item: _text(item[:60])), ', ') || if(len(items) > 20, ' and more', '');

CREATE OR REPLACE MACRO _refuse(problem) AS
    error(problem || ' For all that logit_sql can do, call logit_sql.register(con) in Python, or use logit-sql sql.');

-- What follows FROM, for a query, a table function, a file, or the name of a table, view or CTE.
CREATE OR REPLACE MACRO _source(source) AS CASE
    WHEN source IS NULL THEN error('The source is NULL. Give the name of a table, a SELECT or a file.')
    WHEN regexp_matches(source, '(?i)^(\s|--.*\n)*(\(|(select|from|with|values)[\s(*])')
        THEN '(' || regexp_replace(source, '[\s;]+$', '') || chr(10) || ')'
    WHEN regexp_full_match(source, '(?s)\w+\(.*\)') THEN source
    -- Types that are settled on the early rows would round later decimals.
    WHEN regexp_matches(source, '(?i)\.[ct]sv(\.gz|\.zst)?$') THEN 'read_csv(' || _text(source) || ', sample_size = -1, nullstr = ' || {{ missing_cells }} || ')'
    WHEN regexp_matches(source, '(?i)\.parquet$') THEN 'read_parquet(' || _text(source) || ')'
    ELSE 'query_table(' || _text(source) || ')'
END;

-- A query is written before its columns' types are known, so it asks for them with typeof, which costs nothing for each row.
CREATE OR REPLACE MACRO _kind(type) AS CASE
    WHEN regexp_full_match(type, '(?s)VARCHAR|UUID|ENUM\(.*\)') THEN 'text'
    WHEN regexp_full_match(type, 'U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|"NULL"') THEN 'integer'
    WHEN regexp_full_match(type, 'DOUBLE|FLOAT|DECIMAL\([0-9, ]*\)') THEN 'number'
    WHEN regexp_full_match(type, 'TIMESTAMP[A-Z_ ]*') THEN 'timestamp'
    WHEN type IN ('BOOLEAN', 'DATE') THEN lower(type)
    ELSE 'other'
END;
CREATE OR REPLACE MACRO _is_numeric(type) AS _kind(type) IN ('integer', 'number', 'boolean');

-- A value as the name of a level. NaN has none, and a single-precision 0.1 has the double's.
CREATE OR REPLACE MACRO _level(x) AS (CASE
    WHEN typeof(x) = 'FLOAT' AND TRY_CAST(x AS DOUBLE) <> floor(TRY_CAST(x AS DOUBLE))
        THEN CAST(TRY_CAST(CAST(x AS VARCHAR) AS DOUBLE) AS VARCHAR)
    WHEN regexp_full_match(typeof(x), 'DOUBLE|FLOAT|DECIMAL\([0-9, ]*\)')
        THEN nullif(regexp_replace(CAST(TRY_CAST(x AS DOUBLE) + 0e0 AS VARCHAR), '\.0$|^-?nan$', ''), '')
    WHEN typeof(x) = 'TIMESTAMP WITH TIME ZONE' THEN CAST(make_timestamp(epoch_us(TRY_CAST(x AS TIMESTAMPTZ))) AS VARCHAR)
    WHEN regexp_full_match(typeof(x), 'BOOLEAN|[A-Z]*INT(EGER)?') THEN CAST(x AS VARCHAR)
    ELSE _trim(CAST(x AS VARCHAR))
END) COLLATE "binary";

CREATE OR REPLACE MACRO _as_number(level) AS
    CASE lower(level) WHEN 'true' THEN 1e0 WHEN 'false' THEN 0e0 ELSE TRY_CAST(level AS DOUBLE) END;

-- The level that an option names: as it is spelled or, failing that, the only one of that value or in another case.
CREATE OR REPLACE MACRO _named_level(option, wanted, label, type, levels) AS list_transform(
    [list_filter(levels, lambda level: if(
        _is_numeric(type), _as_number(level) = _as_number(wanted), lower(level) = lower(_trim(wanted))
    ))],
    lambda near: CASE
        WHEN list_contains(levels, wanted) THEN wanted
        WHEN len(near) = 1 THEN near[1]
        ELSE error(format(
            'The option {} names {}, which {} does not take in the rows used. Choose one of {}.',
            option, _text(wanted), _text(label), _listing(levels)
        ))
    END
)[1];

-- A cell's key holds ;i:level for each variable i that has a level. Hexadecimal keeps any text apart from those marks.
CREATE OR REPLACE MACRO _level_in(cell_key, i) AS
    if(contains(cell_key, ';' || i || ':'), decode(unhex(split_part(split_part(cell_key, ';' || i || ':', 2), ';', 1))), NULL);

-- What tells a column of the design from the others, in a stored model.
CREATE OR REPLACE MACRO _place(t, levels) AS t || ':' || _join(list_transform(levels, lambda level: hex(level)), ',');
