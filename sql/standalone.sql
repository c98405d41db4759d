-- Logistic regression in DuckDB 2, with no Python and nothing to install: logit, logit_statistics, logit_fit and
-- logit_predict. Run this file once in a database (in the shell, with .read), and then:
--
--     FROM logit('students', 'result ~ hours + gender', event := 'Passed');
--
-- docs/standalone.md is the manual. This file is generated: edit logit_sql/interfaces/standalone/templates, and run
--     python -m logit_sql.interfaces.standalone > sql/standalone.sql

-- Text, types and levels ---------------------------------------------------------------------------------------------

CREATE OR REPLACE MACRO logit_standalone_join(items, separator) AS coalesce(list_aggregate(items, 'string_agg', separator), '');
CREATE OR REPLACE MACRO logit_standalone_text(x) AS '''' || replace(x, '''', '''''') || '''';
CREATE OR REPLACE MACRO logit_standalone_name(x) AS '"' || replace(x, '"', '""') || '"';
CREATE OR REPLACE MACRO logit_standalone_trim(x) AS trim(x, ' ' || chr(9) || chr(10) || chr(13) || chr(160));
CREATE OR REPLACE MACRO logit_standalone_positions(items) AS range(1, len(items) + 1);
CREATE OR REPLACE MACRO logit_standalone_listing(items) AS
    logit_standalone_join(list_transform(items[:20], lambda item: logit_standalone_text(item[:60])), ', ') || if(len(items) > 20, ' and more', '');

CREATE OR REPLACE MACRO logit_standalone_refuse(problem) AS
    error(problem || ' For all that logit_sql can do, call logit_sql.register(con) in Python, or use logit-sql sql.');

-- What follows FROM, for a query, a table function, a file, or the name of a table, view or CTE.
CREATE OR REPLACE MACRO logit_standalone_source(source) AS CASE
    WHEN source IS NULL THEN error('The source is NULL. Give the name of a table, a SELECT or a file.')
    WHEN regexp_matches(source, '(?i)^(\s|--.*\n)*(\(|(select|from|with|values)[\s(*])')
        THEN '(' || regexp_replace(source, '[\s;]+$', '') || chr(10) || ')'
    WHEN regexp_full_match(source, '(?s)\w+\(.*\)') THEN source
    -- Types that are settled on the early rows would round later decimals.
    WHEN regexp_matches(source, '(?i)\.[ct]sv(\.gz|\.zst)?$') THEN 'read_csv(' || logit_standalone_text(source) || ', sample_size = -1, nullstr = ' || '['''', ''NA'', ''N/A'', ''n/a'', ''#N/A'', ''NULL'', ''null'', ''NaN'', ''nan'']' || ')'
    WHEN regexp_matches(source, '(?i)\.parquet$') THEN 'read_parquet(' || logit_standalone_text(source) || ')'
    ELSE 'query_table(' || logit_standalone_text(source) || ')'
END;

-- A query is written before its columns' types are known, so it asks for them with typeof, which costs nothing for each row.
CREATE OR REPLACE MACRO logit_standalone_kind(type) AS CASE
    WHEN regexp_full_match(type, '(?s)VARCHAR|UUID|ENUM\(.*\)') THEN 'text'
    WHEN regexp_full_match(type, 'U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|"NULL"') THEN 'integer'
    WHEN regexp_full_match(type, 'DOUBLE|FLOAT|DECIMAL\([0-9, ]*\)') THEN 'number'
    WHEN regexp_full_match(type, 'TIMESTAMP[A-Z_ ]*') THEN 'timestamp'
    WHEN type IN ('BOOLEAN', 'DATE') THEN lower(type)
    ELSE 'other'
END;
CREATE OR REPLACE MACRO logit_standalone_is_numeric(type) AS logit_standalone_kind(type) IN ('integer', 'number', 'boolean');

-- A value as the name of a level. NaN has none, and a single-precision 0.1 has the double's.
CREATE OR REPLACE MACRO logit_standalone_level(x) AS (CASE
    WHEN typeof(x) = 'FLOAT' AND TRY_CAST(x AS DOUBLE) <> floor(TRY_CAST(x AS DOUBLE))
        THEN CAST(TRY_CAST(CAST(x AS VARCHAR) AS DOUBLE) AS VARCHAR)
    WHEN regexp_full_match(typeof(x), 'DOUBLE|FLOAT|DECIMAL\([0-9, ]*\)')
        THEN nullif(regexp_replace(CAST(TRY_CAST(x AS DOUBLE) + 0e0 AS VARCHAR), '\.0$|^-?nan$', ''), '')
    WHEN typeof(x) = 'TIMESTAMP WITH TIME ZONE' THEN CAST(make_timestamp(epoch_us(TRY_CAST(x AS TIMESTAMPTZ))) AS VARCHAR)
    WHEN regexp_full_match(typeof(x), 'BOOLEAN|[A-Z]*INT(EGER)?') THEN CAST(x AS VARCHAR)
    ELSE logit_standalone_trim(CAST(x AS VARCHAR))
END) COLLATE "binary";

CREATE OR REPLACE MACRO logit_standalone_as_number(level) AS
    CASE lower(level) WHEN 'true' THEN 1e0 WHEN 'false' THEN 0e0 ELSE TRY_CAST(level AS DOUBLE) END;

-- The level that an option names: as it is spelled or, failing that, the only one of that value or in another case.
CREATE OR REPLACE MACRO logit_standalone_named_level(option, wanted, label, type, levels) AS list_transform(
    [list_filter(levels, lambda level: if(
        logit_standalone_is_numeric(type), logit_standalone_as_number(level) = logit_standalone_as_number(wanted), lower(level) = lower(logit_standalone_trim(wanted))
    ))],
    lambda near: CASE
        WHEN list_contains(levels, wanted) THEN wanted
        WHEN len(near) = 1 THEN near[1]
        ELSE error(format(
            'The option {} names {}, which {} does not take in the rows used. Choose one of {}.',
            option, logit_standalone_text(wanted), logit_standalone_text(label), logit_standalone_listing(levels)
        ))
    END
)[1];

-- A cell's key holds ;i:level for each variable i that has a level. Hexadecimal keeps any text apart from those marks.
CREATE OR REPLACE MACRO logit_standalone_level_in(cell_key, i) AS
    if(contains(cell_key, ';' || i || ':'), decode(unhex(split_part(split_part(cell_key, ';' || i || ':', 2), ';', 1))), NULL);

-- What tells a column of the design from the others, in a stored model.
CREATE OR REPLACE MACRO logit_standalone_place(t, levels) AS t || ':' || logit_standalone_join(list_transform(levels, lambda level: hex(level)), ',');

-- Mathematics --------------------------------------------------------------------------------------------------------

-- The functions of a formula.
CREATE OR REPLACE MACRO logit_standalone_log(x) AS ln(x);
CREATE OR REPLACE MACRO logit_standalone_log1p(x) AS (CASE WHEN 1 + x IN (1, CAST('Infinity' AS DOUBLE)) THEN x WHEN x > -1 THEN ln(1 + x) * (x / ((1 + x) - 1)) WHEN x = -1 THEN - CAST('Infinity' AS DOUBLE) ELSE x * CAST('NaN' AS DOUBLE) END);
CREATE OR REPLACE MACRO logit_standalone_exp(x) AS exp(x);
CREATE OR REPLACE MACRO logit_standalone_sqrt(x) AS sqrt(x);
CREATE OR REPLACE MACRO logit_standalone_abs(x) AS abs(x);
CREATE OR REPLACE MACRO logit_standalone_log2(x) AS (ln(x) / 0.6931471805599453e0);
CREATE OR REPLACE MACRO logit_standalone_log10(x) AS (ln(x) / 2.302585092994046e0);
CREATE OR REPLACE MACRO logit_standalone_I(x) AS x;

-- For scoring, where the model is data: a function or an operator by its name. With no name, x stays as it is.
CREATE OR REPLACE MACRO logit_standalone_apply(name, x) AS CASE name
    WHEN '' THEN x
    WHEN '~' THEN -x
    WHEN 'log' THEN logit_standalone_log(x)
    WHEN 'log1p' THEN logit_standalone_log1p(x)
    WHEN 'exp' THEN logit_standalone_exp(x)
    WHEN 'sqrt' THEN logit_standalone_sqrt(x)
    WHEN 'abs' THEN logit_standalone_abs(x)
    WHEN 'log2' THEN logit_standalone_log2(x)
    WHEN 'log10' THEN logit_standalone_log10(x)
    WHEN 'I' THEN logit_standalone_I(x)
END;
CREATE OR REPLACE MACRO logit_standalone_operate(symbol, x, y) AS
    CASE symbol WHEN '' THEN x WHEN '^' THEN x ^ y WHEN '*' THEN x * y WHEN '/' THEN x / y WHEN '+' THEN x + y WHEN '-' THEN x - y END;

-- An event's log-likelihood at the log-odds x, its derivative, and minus its second. For a non-event, x changes sign.
CREATE OR REPLACE MACRO logit_standalone_log_likelihood(x) AS (least(x, 0.0e0) + ln((1.0e0 / (exp((- abs(x))) + 1.0e0))));
CREATE OR REPLACE MACRO logit_standalone_score(x) AS ((- least((- exp((- abs(x)))), (- CAST((x < 0.0e0) AS DOUBLE)))) * (1.0e0 / (exp((- abs(x))) + 1.0e0)));
CREATE OR REPLACE MACRO logit_standalone_curvature(x) AS ((exp((- abs(x))) * (1.0e0 / (exp((- abs(x))) + 1.0e0))) * (1.0e0 / (exp((- abs(x))) + 1.0e0)));
CREATE OR REPLACE MACRO logit_standalone_probability(x) AS (1.0e0 / (exp((- x)) + 1.0e0));

CREATE OR REPLACE MACRO logit_standalone_erfcx(x) AS (list_transform([(1 - 7.5e0 / (x + 3.75e0))], lambda _e: (0.6187563154189131e0 + _e * ((-0.07012029929277598e0) + _e * (0.001792707742900794e0 + _e * (0.0411383692452255e0 + _e * ((-0.05440196507932128e0) + _e * (0.04615216057688316e0 + _e * ((-0.029346699122741654e0) + _e * (0.014181138743559057e0 + _e * ((-0.00487329158785828e0) + _e * (0.000877812732324245e0 + _e * (0.00014686795807197754e0 + _e * ((-0.00014507637510849188e0) + _e * (2.5781564916119105e-05 + _e * (1.1190684903897553e-05 + _e * ((-5.613663193922835e-06) + _e * ((-4.848022078531397e-07) + _e * (6.947792691323247e-07 + _e * ((-3.032727577081388e-08) + _e * (6.90598152764548e-08 + _e * (1.2523333540926565e-08 + _e * ((-1.1776171025884962e-07) + _e * ((-2.1148770862317325e-09) + _e * (5.157344700467449e-08 + _e * (1.7989410112496768e-10 + _e * (-9.10863051395389e-09))))))))))))))))))))))))))[1] / (0.5e0 + x));
CREATE OR REPLACE MACRO logit_standalone_two_sided(z) AS least(logit_standalone_erfcx(abs(z) / sqrt(2)) * exp(-z * z / 2), 1 + 0 * z);

-- Newton's method on the log of the two tails.
CREATE OR REPLACE MACRO logit_standalone_critical_value(conf_level) AS list_reduce(
    list_resize([2e0], 12, 0e0),
    lambda z, unused: z + (ln(logit_standalone_erfcx(z / sqrt(2))) - z * z / 2 - ln(1 - conf_level)) * logit_standalone_erfcx(z / sqrt(2)) * sqrt(pi() / 2)
);

-- With whole degrees of freedom, the upper tail of chi-square is a finite series.
CREATE OR REPLACE MACRO logit_standalone_chi_square_tail(statistic, df) AS CASE
    WHEN df > 0 AND statistic = 0 THEN 1e0
    WHEN df > 0 AND statistic > 0 THEN least(1, if(df % 2 = 1, logit_standalone_two_sided(sqrt(statistic)), 0) + coalesce(list_sum(list_transform(
        range(df % 2, df, 2), lambda k: exp(k / 2 * ln(statistic / 2) - statistic / 2 - lgamma(k / 2 + 1))
    )), 0))
END;

-- Gaussian elimination of the rows of [H | I | g], which leaves [D L' | inverse of L | reduced g], where H = L D L'.
-- A column whose pivot is not above its floor is passed over; its row of the inverse is then a null vector of H.
CREATE OR REPLACE MACRO logit_standalone_eliminate(matrix, floors) AS list_reduce(
    logit_standalone_positions(floors),
    lambda state, k: {
        'k': k,
        'rows': if(
            state['rows'][k][k] > floors[k],
            state['rows'][:k] || list_transform(state['rows'][k + 1:], lambda below: list_transform(
                below, lambda cell, j: cell - below[k] / state['rows'][k][k] * state['rows'][k][j]
            )),
            state['rows']
        )
    },
    {'k': 0::BIGINT, 'rows': matrix}
).rows;

-- The sum of the vectors, each times its factor.
CREATE OR REPLACE MACRO logit_standalone_combine(vectors, factors) AS list_transform(
    logit_standalone_positions(factors), lambda j: list_sum(list_transform(factors, lambda factor, k: if(factor = 0, 0, factor * vectors[k][j])))
);

-- The coefficients that give the same log-odds once each column's centre has moved. Its parent takes up the difference.
CREATE OR REPLACE MACRO logit_standalone_recentre(coefficients, parents, shifts) AS list_transform(
    coefficients,
    lambda own, j: own + list_sum(list_transform(parents, lambda parent, k: if(parent = j, shifts[k] * coefficients[k], 0)))
);

-- A basis has, for each column that was replaced by a residual, the amounts of the design's columns in it, and otherwise NULL.
-- These are the coefficients of the design's columns that give the same log-odds as those of the basis.
CREATE OR REPLACE MACRO logit_standalone_in_design(coefficients, basis) AS if(basis IS NULL, coefficients, list_transform(
    coefficients,
    lambda own, j: own + list_sum(list_transform(basis, lambda amounts, k: if(k > j AND amounts IS NOT NULL, coefficients[k] * amounts[j], 0)))
));

-- The formula --------------------------------------------------------------------------------------------------------
-- It is parsed, and never pasted into SQL. A macro's argument is copied to wherever it is used, so
-- list_transform([value], lambda name: ...)[1] is how a value is computed once and given a name.

CREATE OR REPLACE MACRO logit_standalone_unsupported(part) AS logit_standalone_refuse(
    'The standalone macros cannot read ' || logit_standalone_text(part[:200]) || ' in a formula. They take y ~ a + b, with : * - and '
    || 'parentheses, 0 +, C(), offset(), and arithmetic in log(), log1p(), exp(), sqrt(), abs(), log2(), log10(), I(). '
    || 'Put a column name with spaces or symbols in backticks.'
);

CREATE OR REPLACE MACRO logit_standalone_unquote(text) AS
    replace(replace(regexp_replace(replace(text, '``', chr(1)), '`', '', 'g'), chr(1), '`'), chr(0), '');

-- Arithmetic as tokens. A column starts with $, a number with #, and a function with its name; ~ is a minus sign.
CREATE OR REPLACE MACRO logit_standalone_tokens(text) AS list_transform(
    [regexp_extract_all(text, '[\pL_][\pL\pN_.]*\s*\(|[\pL_][\pL\pN_.]*|`(?:[^`]|``)*`|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\*\*|\S')],
    lambda found: list_transform(found, lambda token, i: CASE
        WHEN regexp_full_match(token, '(log|log1p|exp|sqrt|abs|log2|log10|I)\s*\(') THEN regexp_replace(token, '\s', '', 'g')
        WHEN regexp_full_match(token, '[\pL_][\pL\pN_.]*') THEN '$' || token
        WHEN regexp_full_match(token, '`(?:[^`]|``)*`') AND token <> '``' THEN '$' || replace(token[2:-2], '``', '`')
        WHEN regexp_full_match(token, '(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?') THEN '#' || token
        WHEN token IN ('-', '+') AND (i = 1 OR regexp_matches(found[i - 1], '[-+*/^(]$')) THEN if(token = '-', '~', 'I')
        WHEN token IN ('+', '-', '*', '/', '^', '**', '(', ')') THEN replace(token, '**', '^')
        ELSE '?'
    END)
)[1];

CREATE OR REPLACE MACRO logit_standalone_is_arithmetic(tokens) AS regexp_full_match(
    logit_standalone_join(list_transform(tokens, lambda token: CASE
        WHEN token[1] IN ('$', '#') THEN token[1] WHEN token[-1] = '(' THEN '(' ELSE token
    END), ''),
    '[~I(]*[$#]\)*([-+*/^][~I(]*[$#]\)*)*'
);

CREATE OR REPLACE MACRO logit_standalone_precedence(token) AS
    CASE WHEN token IN ('+', '-') THEN 1 WHEN token IN ('*', '/') THEN 2 WHEN token IN ('~', 'I') THEN 3 WHEN token = '^' THEN 4 ELSE 0 END;

-- Tokens in postfix order, by the shunting-yard algorithm. A fit turns this program into SQL, and scoring runs it.
CREATE OR REPLACE MACRO logit_standalone_program(tokens) AS list_filter(list_reduce(
    list_transform(['('] || tokens || [')'], lambda token: {'done': [token], 'waiting': []::VARCHAR[]}),
    lambda state, next: list_transform(
        -- The first waiting operator that binds less tightly than this one.
        [list_position(list_transform(state['waiting'], lambda w: logit_standalone_precedence(w) < greatest(logit_standalone_precedence(next['done'][1]), 1)), true)],
        lambda stop: CASE
            WHEN next['done'][1][1] IN ('$', '#') THEN {'done': state['done'] || next['done'], 'waiting': state['waiting']}
            WHEN next['done'][1] = ')'
                THEN {'done': state['done'] || state['waiting'][:stop - 1] || [state['waiting'][stop][:-2]], 'waiting': state['waiting'][stop + 1:]}
            WHEN next['done'][1] IN ('+', '-', '*', '/')
                THEN {'done': state['done'] || state['waiting'][:stop - 1], 'waiting': next['done'] || state['waiting'][stop:]}
            ELSE {'done': state['done'], 'waiting': next['done'] || state['waiting']}
        END
    )[1],
    {'done': []::VARCHAR[], 'waiting': []::VARCHAR[]}
).done, lambda token: token <> '');

CREATE OR REPLACE MACRO logit_standalone_column(token) AS 'source.' || logit_standalone_name(token[2:]);

-- A column alone keeps its type. Arithmetic is always in doubles.
CREATE OR REPLACE MACRO logit_standalone_program_sql(program) AS if(len(program) = 1, logit_standalone_column(program[1]), list_reduce(
    list_transform(program, lambda token: [token]),
    lambda stack, next: CASE
        WHEN next[1][1] = '$' THEN ['TRY_CAST(' || logit_standalone_column(next[1]) || ' AS DOUBLE)'] || stack
        WHEN next[1][1] = '#' THEN ['CAST(' || logit_standalone_text(next[1][2:]) || ' AS DOUBLE)'] || stack
        WHEN next[1] IN ('+', '-', '*', '/', '^') THEN [format('({} {} {})', stack[2], next[1], stack[1])] || stack[3:]
        ELSE [if(next[1] = '~', '-', 'logit_standalone_' || next[1]) || '(' || stack[1] || ')'] || stack[2:]
    END,
    []::VARCHAR[]
)[1]);

CREATE OR REPLACE MACRO logit_standalone_variable(text) AS list_transform(
    list_transform(
        [regexp_extract(text, '(?s)^(C|offset)\s*\(\s*(.*?)\s*\)$', ['role', 'inside'])],
        lambda call: {'role': coalesce(call['role'], ''), 'inside': if(call['role'] <> '', call['inside'], text)}
    ).list_transform(lambda v: struct_insert(v, tokens := logit_standalone_tokens(v['inside']))),
    lambda v: if(
        logit_standalone_is_arithmetic(v['tokens']) AND list_bool_or(list_transform(v['tokens'], lambda token: token[1] = '$')),
        {'label': if(len(v['tokens']) = 1, v['tokens'][1][2:], logit_standalone_unquote(v['inside'])), 'source': text, 'role': v['role'], 'program': logit_standalone_program(v['tokens'])},
        logit_standalone_unsupported(text)
    )
)[1];

-- A term is a list of variables' numbers.
CREATE OR REPLACE MACRO logit_standalone_cross(firsts, seconds) AS if(
    len(firsts) * len(seconds) > 2000,
    logit_standalone_refuse('The formula has too many terms; the limit of the standalone macros is 50.'),
    flatten(list_transform(firsts, lambda a: list_transform(seconds, lambda b: a || list_filter(b, lambda v: NOT list_contains(a, v)))))
);

-- Expands the right side of a formula, given as operators and variables' numbers. Each open parenthesis has a frame: its
-- sum so far, the product (*) that is being added to it, and the interaction (:) that is being multiplied into that.
CREATE OR REPLACE MACRO logit_standalone_expand(symbols) AS list_reduce(
    -- Whatever ends a sum's item first ends its product.
    flatten(list_transform(symbols || ['+'], lambda s: CASE WHEN s IN ('+', '-') THEN ['*', s] WHEN s = ')' THEN ['*', '+', s] ELSE [s] END))
        .list_transform(lambda s: [{'sum': []::BIGINT[][], 'sign': s, 'product': []::BIGINT[][], 'interaction': [[]]::BIGINT[][]}]),
    lambda frames, next: CASE
        WHEN next[1].sign = ':' THEN frames
        WHEN next[1].sign = '(' THEN [{'sum': []::BIGINT[][], 'sign': '+', 'product': []::BIGINT[][], 'interaction': [[]]::BIGINT[][]}] || frames
        WHEN next[1].sign = ')'
            THEN [struct_update(frames[2], interaction := logit_standalone_cross(frames[2].interaction, frames[1].sum))] || frames[3:]
        WHEN next[1].sign = '*' THEN [struct_update(
            frames[1],
            product := frames[1].product || frames[1].interaction || logit_standalone_cross(frames[1].product, frames[1].interaction),
            interaction := [[]]::BIGINT[][]
        )] || frames[2:]
        WHEN next[1].sign IN ('+', '-') THEN [struct_update(
            frames[1],
            sum := if(frames[1].sign = '+', frames[1].sum || frames[1].product, list_filter(
                frames[1].sum, lambda a: NOT list_contains(list_transform(frames[1].product, lambda b: list_sort(b)), list_sort(a))
            )),
            sign := next[1].sign,
            product := []::BIGINT[][]
        )] || frames[2:]
        ELSE [struct_update(frames[1], interaction := logit_standalone_cross(frames[1].interaction, [[CAST(next[1].sign AS BIGINT)]]))] || frames[2:]
    END,
    [{'sum': []::BIGINT[][], 'sign': '+', 'product': []::BIGINT[][], 'interaction': [[]]::BIGINT[][]}]
)[1].sum;

-- The variables, of which the outcome is the first, and the terms in R's order. The intercept is the empty term.
CREATE OR REPLACE MACRO logit_standalone_parse(formula) AS [
    regexp_extract_all(formula, '[\pL_][\pL\pN_.]*\s*\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`])*\))*\))*\))*\))*\))*\)|[\pL_][\pL\pN_.]*|`(?:[^`]|``)*`|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\S')
].list_transform(lambda items: {
    'items': items,
    'shape': logit_standalone_join(list_transform(items, lambda item: CASE
        WHEN regexp_matches(item, '^([\pL_]|`.)') THEN 'v' WHEN regexp_full_match(item, '[-+*:~()01]') THEN item ELSE '?'
    END), '')
}).list_transform(lambda f: CASE
    WHEN len(f['items']) > 2000 THEN logit_standalone_refuse('The formula has too many terms; the limit of the standalone macros is 50.')
    WHEN contains(f['shape'], '?') THEN logit_standalone_unsupported(f['items'][strpos(f['shape'], '?')])
    WHEN NOT regexp_full_match(regexp_replace('+' || f['shape'][3:], '^\+([-+])', '\1'), '([-+]([01]|\(*v\)*([*:]\(*v\)*)*))+')
        OR f['shape'][:2] <> 'v~'
        OR NOT regexp_full_match(f['shape'], '([^()]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`]|\((?:`[^`]*`|[^()`])*\))*\))*\))*\))*\))*\))*')
        OR regexp_matches(f['shape'], '\([^)]*[01]|[01][^(]*\)') THEN logit_standalone_unsupported(formula)
    ELSE struct_insert(f, found := list_transform(f['items'], lambda item, i: if(f['shape'][i] = 'v', logit_standalone_variable(item), NULL)))
END).list_transform(lambda f: struct_insert(
    f, identities := list_transform(f['found'], lambda v: v['role'] || lower(to_json(v['program'])))
)).list_transform(lambda f: struct_insert(
    f,
    intercept := NOT regexp_matches(regexp_extract(f['shape'], '.*([-+~][01])', 1), '[+~]0|-1'),
    terms := logit_standalone_expand(list_transform(f['items'], lambda item, i: CASE
        WHEN f['shape'][i] = 'v' THEN CAST(list_position(f['identities'], f['identities'][i]) AS VARCHAR) WHEN item IN ('0', '1') THEN ':' ELSE item
    END)[3:]).list_filter(lambda term: len(term) > 0)
)).list_transform(lambda f: struct_insert(
    f,
    sets := list_transform(f['terms'], lambda term: list_sort(term)),
    used := list_sort(list_distinct([1] || flatten(f['terms']))),
    offsets := list_filter(logit_standalone_positions(f['found']), lambda i: f['found'][i].role = 'offset')
)).list_transform(lambda f: CASE
    WHEN list_contains(f['offsets'], 1) THEN error('An offset cannot be the outcome.')
    WHEN list_bool_or(list_transform(flatten(f['terms']), lambda i: lower(to_json(f['found'][i].program)) = lower(to_json(f['found'][1].program))))
        THEN error('The outcome ' || logit_standalone_text(f['found'][1].label) || ' is also a predictor. Remove it after the ~.')
    WHEN list_bool_or(list_transform(f['terms'], lambda term: len(term) > 1 AND list_has_any(term, f['offsets'])))
        THEN error('An offset cannot be part of an interaction. Add it with +.')
    ELSE {
        'variables': list_transform(f['used'], lambda i: if(i = 1, struct_update(f['found'][i], role := 'outcome'), f['found'][i])),
        'terms': if(f['intercept'], [[]]::BIGINT[][], []::BIGINT[][]) || list_transform(f['terms'], lambda term, t: {'size': len(term), 't': t})
            .list_filter(lambda own: list_position(f['sets'], f['sets'][own['t']]) = own['t'] AND NOT list_has_any(f['sets'][own['t']], f['offsets']))
            .list_sort()
            .list_transform(lambda own: list_transform(f['terms'][own['t']], lambda i: CAST(list_position(f['used'], i) AS BIGINT)))
    }
END)[1];

-- The functions ------------------------------------------------------------------------------------------------------

-- The arguments that were given, as JSON, once none is beyond these macros.
CREATE OR REPLACE MACRO logit_standalone_arguments(arguments, known) AS [json_merge_patch('{}', to_json(arguments))].list_transform(
    lambda given: {'given': given, 'others': list_filter(json_keys(given), lambda name: NOT list_contains(known, name))}
).list_transform(lambda a: CASE
    WHEN len(a['others']) > 0 THEN logit_standalone_refuse('The standalone macros do not take the option ' || a['others'][1] || '.')
    WHEN (a['given'] ->> 'model') <> 'logit'
        THEN logit_standalone_refuse('The standalone macros fit only the binary logit, not model ' || logit_standalone_text(a['given'] ->> 'model') || '.')
    WHEN (a['given'] ->> 'kind') NOT IN ('probability', 'log_odds', 'class')
        THEN logit_standalone_refuse('The standalone macros predict probability, log_odds and class, not kind ' || logit_standalone_text(a['given'] ->> 'kind') || '.')
    WHEN json_exists(a['given'], 'conf_level') AND NOT coalesce(TRY_CAST(a['given'] ->> 'conf_level' AS DOUBLE) BETWEEN 1e-9 AND 1 - 1e-15, false)
        THEN error('The option conf_level must be a number between 0 and 1.')
    WHEN json_exists(a['given'], 'threshold') AND NOT coalesce(TRY_CAST(a['given'] ->> 'threshold' AS DOUBLE) BETWEEN 0 AND 1, false)
        THEN error('The option threshold must be a number between 0 and 1.')
    WHEN json_type(a['given'], 'formula') <> 'VARCHAR' THEN error('The option formula must be text.')
    WHEN json_type(a['given'], 'subset') <> 'VARCHAR' THEN error('The option subset must be text.')
    WHEN json_type(a['given'], 'weights') <> 'VARCHAR' THEN error('The option weights must be text.')
    WHEN json_type(a['given'], 'trials') <> 'VARCHAR' THEN error('The option trials must be text.')
    WHEN json_type(a['given'], 'name') <> 'VARCHAR' THEN error('The option name must be text.')
    WHEN json_type(a['given'], 'interval') <> 'BOOLEAN' THEN error('The option interval must be true or false.')
    WHEN json_type(a['given'], 'reference') <> 'OBJECT' THEN error('Write the option reference as {''column'': ''level''}.')
    WHEN json_exists(a['given'], 'threshold') AND (a['given'] ->> 'kind') IS DISTINCT FROM 'class'
        THEN error('threshold applies only to kind := ''class''.')
    WHEN (a['given'] ->> 'interval') = 'true' AND (a['given'] ->> 'kind') = 'class' THEN error('A class has no interval.')
    ELSE a['given']
END)[1];

CREATE OR REPLACE MACRO logit_standalone_group_by(options) AS
    if(json_type(options, 'group_by') = 'ARRAY', options ->> '$.group_by[*]', list_filter([options ->> 'group_by'], lambda name: name IS NOT NULL));

-- A group key that is named like a column of the result gets the ending _key.
CREATE OR REPLACE MACRO logit_standalone_key_name(name, result) AS logit_standalone_name(name || if(list_contains(CASE result
    WHEN 'coefficients' THEN ['term', 'variable', 'level', 'estimate', 'std_error', 'statistic', 'p_value', 'conf_low', 'conf_high', 'odds_ratio', 'odds_ratio_low', 'odds_ratio_high', 'status', 'outcome', 'n', 'n_dropped']
    WHEN 'statistics' THEN ['model', 'event', 'n', 'n_events', 'n_dropped', 'n_parameters', 'log_likelihood', 'null_log_likelihood', 'lr_statistic', 'lr_df', 'lr_p_value', 'aic', 'bic', 'r2_mcfadden', 'r2_cox_snell', 'r2_nagelkerke', 'accuracy', 'baseline_accuracy', 'converged', 'iterations', 'passes', 'status', 'n_clusters', 'wald_statistic', 'wald_df', 'wald_p_value', 'penalty', 'strength', 'n_set_aside', 'n_sets', 'n_strata', 'design_df']
END, lower(name)), '_key', ''));

-- All that a fit's query is written from. The columns that options name are variables too, each with its role.
CREATE OR REPLACE MACRO logit_standalone_plan(options) AS [options].list_transform(
    lambda given: struct_insert(logit_standalone_parse(given ->> 'formula'), options := given)
).list_transform(lambda p: struct_update(p, variables := p['variables'] || list_concat(
    list_transform(logit_standalone_group_by(p['options']), lambda name: ['group', name]),
    [['weights', p['options'] ->> 'weights'], ['trials', p['options'] ->> 'trials']]
).list_filter(lambda named: named[2] IS NOT NULL).list_transform(
    lambda named: {'label': named[2], 'source': named[2], 'role': named[1], 'program': ['$' || named[2]]}
))).list_transform(lambda p: CASE
    WHEN len(p['terms']) = 0 THEN error('The model has no terms. Remove the 0 or -1 from the formula.')
    WHEN len(p['terms']) > 50 + 1
        THEN logit_standalone_refuse('The formula has too many terms; the limit of the standalone macros is 50.')
    WHEN list_contains(list_transform(logit_standalone_group_by(p['options']), lambda name: lower(name)), lower(p['variables'][1].label))
        THEN error('group_by names the outcome ' || logit_standalone_text(p['variables'][1].label) || '. Group by another column.')
    ELSE struct_insert(
        p,
        t := logit_standalone_positions(p['terms']),
        v := logit_standalone_positions(p['variables']),
        sql := list_transform(p['variables'], lambda v: logit_standalone_program_sql(v['program'])),
        roles := list_transform(p['variables'], lambda v: v['role']),
        groups := list_filter(logit_standalone_positions(p['variables']), lambda i: p['variables'][i].role = 'group'),
        columns := flatten(list_transform(p['variables'], lambda v: list_transform(
            list_filter(v['program'], lambda token: token[1] = '$'),
            lambda token: {
                'name': token[2:],
                'sql': logit_standalone_column(token),
                'required': v['role'] <> 'group',
                'numeric': len(v['program']) > 1 OR v['role'] IN ('offset', 'weights', 'trials')
                    OR (v['role'] = 'outcome' AND json_exists(p['options'], 'trials')),
                'predictor': v['role'] = ''
            }
        )))
    )
END)[1];

CREATE OR REPLACE MACRO logit_standalone_fit_query(source, plan, result) AS list_transform([plan], lambda p: concat($q$
WITH RECURSIVE logit_source AS NOT MATERIALIZED (
    FROM $q$, source, $q$ $q$, CASE WHEN json_exists(p['options'], 'subset') THEN concat($q$WHERE ($q$, p['options'] ->> 'subset', $q$
    )$q$) END, $q$
),
-- Each variable is a level and a number. A factor's number is 1, and a number has no level.
logit_values AS (
    SELECT
        $q$, logit_standalone_join(list_transform(p['v'], lambda i: concat($q$$q$, CASE WHEN p['roles'][i] IN ('outcome', 'C', 'group') THEN concat($q$logit_standalone_level($q$, p['sql'][i], $q$)$q$) END, $q$$q$, CASE WHEN p['roles'][i] = '' THEN concat($q$if(logit_standalone_kind(typeof($q$, p['sql'][i], $q$)) = 'text', logit_standalone_trim(CAST($q$, p['sql'][i], $q$ AS VARCHAR)), NULL) COLLATE "binary"$q$) END, $q$$q$, CASE WHEN p['roles'][i] IN ('offset', 'weights', 'trials') THEN concat($q$NULL::VARCHAR$q$) END, $q$ AS level$q$, i, $q$,
        CASE WHEN logit_standalone_kind(typeof($q$, p['sql'][i], $q$)) = 'text' OR $q$, p['roles'][i] = 'C', $q$ THEN 1e0 ELSE TRY_CAST($q$, p['sql'][i], $q$ AS DOUBLE) END AS x$q$, i, $q$,
        $q$)), ''), $q$$q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$$q$, p['sql'][i], $q$ AS key$q$, i, $q$,
        $q$)), ''), $q$CASE
            $q$, logit_standalone_join(list_transform(p['columns'], lambda c: concat($q$WHEN $q$, CASE WHEN c['numeric'] THEN concat($q$NOT logit_standalone_is_numeric(typeof($q$, c['sql'], $q$))$q$) END, $q$$q$, CASE WHEN NOT c['numeric'] THEN concat($q$logit_standalone_kind(typeof($q$, c['sql'], $q$)) IN ('other'$q$, CASE WHEN c['predictor'] THEN concat($q$, 'date', 'timestamp'$q$) END, $q$)$q$) END, $q$
                THEN logit_standalone_refuse(concat('The column ', $q$, logit_standalone_text(logit_standalone_text(c['name'])), $q$, ' has the type ', typeof($q$, c['sql'], $q$), ', which cannot be used here. Turn it into a number first.'))
            $q$)), ''), $q$ELSE false$q$, logit_standalone_join(list_transform(list_filter(p['columns'], lambda c: c['required']), lambda c: concat($q$
                OR $q$, c['sql'], $q$ IS NULL OR (typeof($q$, c['sql'], $q$) IN ('DOUBLE', 'FLOAT') AND isnan(TRY_CAST($q$, c['sql'], $q$ AS DOUBLE)))$q$)), ''), $q$
        END AS incomplete,
        $q$, coalesce('x' || list_position(p['roles'], 'weights'), '1e0'), $q$ AS weight,
        $q$, coalesce('x' || list_position(p['roles'], 'trials'), '1e0'), $q$ AS trials
    -- The condition is only there so that DuckDB suggests a column for a misspelt name.
    FROM (FROM logit_source WHERE true$q$, logit_standalone_join(list_transform(p['columns'], lambda c: concat($q$ OR $q$, logit_standalone_name(c['name']), $q$ IS NULL$q$)), ''), $q$) AS source
),
-- The one copy of the rows that every pass reads. It spills to disk if it must. A cell is a group, an outcome and a level of
-- each factor. A row that is not used has a cell with no outcome. With trials, a row is read as its events and as its non-events.
logit_rows AS MATERIALIZED (
    SELECT
        CASE
            WHEN incomplete THEN coalesce(nullif(weight, 'nan'), 1) * $q$, CASE WHEN json_exists(p['options'], 'trials') THEN concat($q$side * $q$) END, $q$coalesce(nullif(trials, 'nan'), 1)
            $q$, logit_standalone_join(list_transform(list_filter(p['v'], lambda i: p['roles'][i] IN ('weights', 'trials')), lambda i: concat($q$WHEN x$q$, i, $q$ < 0 OR x$q$, i, $q$ <> floor(x$q$, i, $q$) OR isinf(x$q$, i, $q$)
                THEN logit_standalone_refuse(concat('The option $q$, p['roles'][i], $q$ needs whole counts from 0 up, but ', $q$, logit_standalone_text(logit_standalone_text(p['variables'][i].label)), $q$, ' holds ', x$q$, i, $q$, '.'))
            $q$)), ''), $q$WHEN weight * trials = 0 THEN 0
            $q$, logit_standalone_join(list_transform(list_filter(p['v'], lambda i: p['roles'][i] IN ('', 'offset', 'outcome')), lambda i: concat($q$WHEN abs(x$q$, i, $q$) > 1e+140
                THEN error(concat($q$, logit_standalone_text(logit_standalone_text(p['variables'][i].label)), $q$, ' is infinite, undefined or too large in some row: ', x$q$, i, $q$, '. Choose rows with subset.'))
            $q$)), ''), $q$$q$, logit_standalone_join(list_transform(list_filter(p['v'], lambda i: p['roles'][i] IN ('C', 'outcome')), lambda i: concat($q$WHEN level$q$, i, $q$ IS NULL
                THEN error(concat($q$, logit_standalone_text(logit_standalone_text(p['variables'][i].label)), $q$, ' is undefined in some row. Choose rows with subset.'))
            $q$)), ''), $q$$q$, CASE WHEN json_exists(p['options'], 'trials') THEN concat($q$WHEN x1 < 0 OR x1 > trials OR x1 <> floor(x1)
                THEN error(concat('With trials, ', $q$, logit_standalone_text(logit_standalone_text(p['variables'][1].label)), $q$, ' must be a whole count from 0 to ', $q$, logit_standalone_text(logit_standalone_text(p['options'] ->> 'trials')), $q$, ', but it holds ', x1, ' of ', trials, '.'))
            ELSE weight * if(side = 1, x1, trials - x1)$q$) END, $q$$q$, CASE WHEN NOT json_exists(p['options'], 'trials') THEN concat($q$ELSE weight$q$) END, $q$
        END AS w,
        concat($q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$';$q$, i, $q$:' || hex(level$q$, i, $q$), $q$)), ''), $q$CASE WHEN NOT incomplete AND $q$, CASE WHEN NOT json_exists(p['options'], 'trials') THEN concat($q$weight > 0 THEN concat(';1:' || hex(level1)$q$) END, $q$$q$, CASE WHEN json_exists(p['options'], 'trials') THEN concat($q$weight * if(side = 1, x1, trials - x1) > 0 THEN concat(';1:' || hex(side::VARCHAR)$q$) END, $q$
            $q$, logit_standalone_join(list_transform(list_filter(p['v'], lambda i: p['roles'][i] IN ('', 'C')), lambda i: concat($q$, ';$q$, i, $q$:' || hex(level$q$, i, $q$)$q$)), ''), $q$
        ) END) AS cell_key,
        $q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$key$q$, i, $q$, $q$)), ''), $q$
        $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$1e0$q$, logit_standalone_join(list_transform(p['terms'][t], lambda i: concat($q$ * x$q$, i, $q$$q$)), ''), $q$ AS term$q$, t, $q$, $q$)), ''), $q$
        0e0$q$, logit_standalone_join(list_transform(list_filter(p['v'], lambda i: p['roles'][i] = 'offset'), lambda i: concat($q$ + x$q$, i, $q$$q$)), ''), $q$ AS fixed
    FROM logit_values$q$, CASE WHEN json_exists(p['options'], 'trials') THEN concat($q$, (VALUES (0), (1)) AS sides(side)$q$) END, $q$
),
-- One row: the call, and the types that its variables turned out to have.
logit_call AS MATERIALIZED (
    SELECT
        CAST($q$, logit_standalone_text(to_json(p['variables'])::VARCHAR), $q$::JSON AS STRUCT(label VARCHAR, source VARCHAR, role VARCHAR, program VARCHAR[])[]) AS variables,
        CAST($q$, logit_standalone_text(p['terms']::VARCHAR), $q$ AS BIGINT[][]) AS terms,
        $q$, logit_standalone_text(p['options']::VARCHAR), $q$::JSON AS options,
        types, column_types,
        list_transform(variables, lambda v, i: v.role = 'C' OR (v.role = '' AND logit_standalone_kind(types[i]) = 'text')) AS is_factor,
        len(terms[1]) = 0 AS intercept
    FROM (
        SELECT
            [$q$, logit_standalone_join(list_transform(p['v'], lambda i: concat($q$typeof(any_value($q$, p['sql'][i], $q$)) COLLATE "binary", $q$)), ''), $q$] AS types,
            [$q$, logit_standalone_join(list_transform(p['columns'], lambda c: concat($q$[$q$, logit_standalone_text(c['name']), $q$, typeof(any_value($q$, c['sql'], $q$)) COLLATE "binary"], $q$)), ''), $q$] AS column_types
        FROM (FROM logit_source LIMIT 0) AS source
    )
),
-- In a large table, the first rows show an identifier, before every one of its values is counted.
logit_glance AS MATERIALIZED (
    SELECT bool_and(if(n_rows = 10000 AND len(levels) > 250, logit_standalone_refuse(format(
        '{} has at least 250 levels, such as {}. If it is an identifier, leave it out; if it holds numbers, store it as numbers; or merge its rare levels.',
        logit_standalone_text(variables[i].label), logit_standalone_listing(levels[:3])
    )), true)) IS NOT false AS passed
    FROM (
        SELECT i, sum(n_rows) AS n_rows, list(DISTINCT logit_standalone_level_in(cell_key, i)) AS levels
        FROM (SELECT cell_key, count(*) AS n_rows FROM (SELECT cell_key FROM logit_rows LIMIT 10000) GROUP BY cell_key), unnest($q$, p['v']::VARCHAR, $q$) AS numbers(i)
        GROUP BY i
    ), logit_call
    WHERE variables[i].role IN ('', 'C', 'outcome')
),
logit_census AS MATERIALIZED (
    SELECT
        cell_key,
        sum(w) AS n,
        sum(w * fixed) AS fixed,
        [$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$sum(w * term$q$, t, $q$), $q$)), ''), $q$] AS totals,
        $q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$any_value(key$q$, i, $q$) AS key$q$, i, $q$, $q$)), ''), $q$
        list_transform($q$, p['v']::VARCHAR, $q$, lambda i: logit_standalone_level_in(cell_key, i)) AS levels
    FROM logit_rows
    WHERE (SELECT passed FROM logit_glance)
    GROUP BY cell_key
),
-- Each variable's levels in order: as an ENUM declares them, by value, or by code point.
logit_levels AS MATERIALIZED (
    SELECT i, level, row_number() OVER (PARTITION BY i ORDER BY
        strpos(types[i], logit_standalone_text(level)), if(logit_standalone_is_numeric(types[i]), logit_standalone_as_number(level), 0),
        if(logit_standalone_is_numeric(types[i]), TRY_CAST(level AS HUGEINT), 0), encode(level)
    ) AS place
    FROM (SELECT DISTINCT unnest($q$, p['v']::VARCHAR, $q$) AS i, unnest(levels) AS level FROM logit_census), logit_call
    WHERE level IS NOT NULL
),
logit_variables AS (
    SELECT
        i, variables[i].label AS label, variables[i].role AS role, types[i] AS type, is_factor[i] AS is_factor, options, n,
        coalesce(levels, []) AS levels,
        role = '' AND logit_standalone_kind(type) = 'text' AS plain_text,
        list_filter(levels, lambda level: NOT regexp_full_match(level, '[-+]?[$\x{20ac}\x{a3}]?[0-9,\s]*\.?[0-9]+([eE][-+]?[0-9]+)?\s*%?')) AS words,
        list_filter(words, lambda word: NOT regexp_full_match(word, '[^\pL\pN]*|#.*[!?]|\\N|\.[a-z]|(?i:<?na>?|#?n/a|<?null>?|nan)')) AS real_words,
        list_filter(json_keys(options, 'reference'), lambda name: lower(name) IN (lower(label), lower(variables[i].source))) AS reference_names
    FROM logit_call, (SELECT sum(n) AS n FROM logit_census WHERE levels[1] IS NOT NULL), unnest($q$, p['v']::VARCHAR, $q$) AS numbers(i)
    LEFT JOIN (SELECT i, list(level ORDER BY place) AS levels FROM logit_levels GROUP BY i) AS found USING (i)
),
-- The event, and each factor's chosen reference level, once nothing looks like a mistake.
logit_choices AS MATERIALIZED (
    SELECT list(chosen ORDER BY i) AS chosen, list(if(role = 'group', [], levels) ORDER BY i) AS all_levels FROM (SELECT i, role, levels, CASE
        WHEN n IS NULL THEN error('There are no rows to fit: none is in the subset, has a weight, and has every column of the model.')
        WHEN n > 9007199254740992 THEN error('The counts add up to more than a double can count.')
        WHEN role = 'outcome' THEN CASE
            WHEN len(levels) = 1 THEN error(format(
                'The outcome {} has only {} in the rows used, and a model needs two values.',
                logit_standalone_text(label), if(json_exists(options, 'trials'), if(levels[1] = '1', 'events', 'non-events'), 'the value ' || logit_standalone_text(levels[1]))
            ))
            WHEN len(levels) > 2 THEN logit_standalone_refuse(format(
                'The outcome {} has {} values ({}), and the standalone macros need two. Give trials if it counts events.', logit_standalone_text(label), len(levels), logit_standalone_listing(levels)
            ))
            WHEN json_exists(options, 'trials') THEN if(json_exists(options, 'event'), error('event does not apply with trials, where the outcome counts the events.'), '1')
            WHEN lower(levels[1]) = lower(levels[2]) THEN error(format('The outcome {} has the values {}, which differ only by case.', logit_standalone_text(label), logit_standalone_listing(levels)))
            WHEN json_exists(options, 'event') THEN logit_standalone_named_level('event', options ->> 'event', label, type, levels)
            WHEN list_sort(levels) IN (['0', '1'], ['-1', '1']) THEN '1'
            WHEN (lower(levels[1]) IN ('yes', 'y', 'true')) <> (lower(levels[2]) IN ('yes', 'y', 'true'))
                THEN levels[if(lower(levels[1]) IN ('yes', 'y', 'true'), 1, 2)]
            ELSE error(format('The outcome {} has the values {}. Say which is the event, such as event := {}.', logit_standalone_text(label), logit_standalone_listing(levels), logit_standalone_text(levels[2])))
        END
        WHEN plain_text AND type NOT LIKE 'ENUM%' AND (
            (len(levels) > 20 AND len(words) <= 0.1 * len(levels))
            OR (len(words) > 0 AND NOT regexp_matches(logit_standalone_join(real_words, ''), '[0-9]')
                AND len(levels) - len(words) >= greatest(if(len(real_words) > 0, 3, 2), len(real_words)))
        ) THEN error(format(
            '{0} is text, but its values are numbers{1}. Store it as numbers, with nulls for gaps; or write C({2}) if they are codes.',
            logit_standalone_text(label), if(len(words) > 0, ', except ' || logit_standalone_listing(words), ''), label
        ))
        WHEN plain_text AND (len(levels) > greatest(20, 0.9 * n) OR len(levels) > greatest(100, 0.5 * n)) THEN logit_standalone_refuse(format(
            '{} has {} distinct values in {:.0f} rows, so it looks like an identifier. Leave it out, or merge its rare levels.', logit_standalone_text(label), len(levels), n
        ))
        WHEN is_factor AND len(levels) > 250 THEN logit_standalone_refuse(format(
            '{} has {} levels; the limit of the standalone macros is 250 columns. Leave it out, or merge its rare levels.', logit_standalone_text(label), len(levels)
        ))
        WHEN plain_text AND list_unique(list_transform(levels, lambda level: lower(nfc_normalize(level)))) < len(levels) THEN error(format(
            '{} has levels that differ only by case or spelling, among {}. Merge them, or write C({}) to keep them apart.', logit_standalone_text(label), logit_standalone_listing(levels), label
        ))
        WHEN is_factor AND len(reference_names) > 0 THEN logit_standalone_named_level(
            'reference', (options -> 'reference') ->> ('/' || replace(replace(reference_names[1], '~', '~0'), '/', '~1')), label, type, levels
        )
    END AS chosen FROM logit_variables)
    HAVING CASE WHEN count(chosen) - 1 < (SELECT len(json_keys(options, 'reference')) FROM logit_call) THEN error(concat(
        'The option reference names ', (SELECT logit_standalone_listing(json_keys(options, 'reference')) FROM logit_call),
        ', and each must be a categorical predictor. Wrap a numeric column in C(); choose the outcome''s value with event.'
    )) ELSE true END
),
logit_cells AS MATERIALIZED (
    SELECT
        census.*, row_number() OVER () AS cell, 2e0 * (census.levels[1] = chosen[1])::DOUBLE - 1 AS sign,
        dense_rank() OVER (ORDER BY 0::INTEGER$q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$, places$q$, i, $q$.place NULLS LAST$q$)), ''), $q$) AS g
    FROM logit_census AS census CROSS JOIN logit_choices$q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$
    LEFT JOIN logit_levels AS places$q$, i, $q$ ON places$q$, i, $q$.i = $q$, i, $q$ AND places$q$, i, $q$.level = census.levels[$q$, i, $q$]$q$)), ''), $q$
),
-- A default reference level that lacks an outcome would leave every other level without an estimate, so it is passed over.
logit_factors AS (
    SELECT g, list(levels ORDER BY i) AS factor_levels, list(reference ORDER BY i) AS reference_levels FROM (
        SELECT g, i, list(level ORDER BY place) AS levels, first(level ORDER BY preferred DESC, place) AS reference
        FROM (
            SELECT g, i, level, place, coalesce(level = chosen[i], mixed AND list_contains(terms, [i]) AND (intercept OR first_factor <> i)) AS preferred
            FROM (
                SELECT g, i, level, min(sign) < max(sign) AS mixed
                FROM (
                    SELECT g, sign, unnest($q$, p['v']::VARCHAR, $q$) AS i, unnest(list_transform(levels, lambda level, i: if(is_factor[i], level, ''))) AS level
                    FROM logit_cells, logit_call WHERE sign IS NOT NULL
                ) GROUP BY ALL
            ) LEFT JOIN logit_levels USING (i, level), logit_choices,
            (SELECT *, list_filter(flatten(terms), lambda i: is_factor[i])[1] AS first_factor FROM logit_call)
        ) GROUP BY g, i
    ) GROUP BY g
),
logit_groups AS MATERIALIZED (
    FROM (
        SELECT
            g, list_select(any_value(levels), $q$, p['groups']::VARCHAR, $q$::BIGINT[]) AS keys,
            $q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$any_value(CASE WHEN typeof(key$q$, i, $q$) = 'VARCHAR' OR levels[$q$, i, $q$] IS NULL THEN cast_to_type(levels[$q$, i, $q$], key$q$, i, $q$) ELSE key$q$, i, $q$ END) AS key$q$, i, $q$, $q$)), ''), $q$
            coalesce(sum(n) FILTER (sign IS NOT NULL), 0) AS n_used,
            coalesce(sum(n) FILTER (sign = 1), 0) AS n_events,
            coalesce(sum(n) FILTER (sign IS NULL), 0) AS n_dropped,
            sum(fixed) FILTER (sign IS NOT NULL) / n_used AS mean_offset
        FROM logit_cells GROUP BY g
    ) LEFT JOIN logit_factors USING (g)
),
-- As in R, a factor leaves out its reference level where the rest of its term is within an earlier term.
-- Without an intercept, the first factor keeps all its levels.
logit_terms AS (
    SELECT t, terms[t] AS term, list_transform(terms[t], lambda i:
        is_factor[i]
        AND (intercept OR len(list_filter(flatten(terms[:t - 1]) || terms[t][:list_position(terms[t], i) - 1], lambda j: is_factor[j])) > 0)
        AND (len(terms[t]) = 1 OR coalesce(list_bool_or(list_transform(terms[:t - 1], lambda earlier: list_has_all(earlier || [i], terms[t]))), false))
    ) AS contrasts
    FROM logit_call, unnest($q$, p['t']::VARCHAR, $q$) AS numbers(t)
),
logit_term_levels AS (
    SELECT *, sum(list_product([1] || list_transform(choices, lambda own: len(own)))) OVER (PARTITION BY g) AS width, count(DISTINCT g) OVER () AS n_groups
    FROM (
        SELECT g, t, term, list_transform(term, lambda i, k: list_filter(
            coalesce(factor_levels[i], if(is_factor[i], [], [''])), lambda level: NOT (contrasts[k] AND level = reference_levels[i])
        )) AS choices
        FROM logit_groups, logit_terms, logit_call
    )
),
-- A column of the design for each combination of a term's levels, with the first varying fastest.
logit_columns AS MATERIALIZED (
    SELECT
        g, t, levels, row_number() OVER (PARTITION BY g ORDER BY t, place) AS j,
        if(len(term) = 0, '(Intercept)', logit_standalone_join(list_transform(term, lambda i, k: variables[i].label || if(is_factor[i], '[' || levels[k] || ']', '')), ':')) AS name,
        if(len(term) = 0, '(Intercept)', logit_standalone_join(list_transform(term, lambda i: variables[i].label), ':')) AS variable,
        list_aggregate(list_filter(levels, lambda level, k: is_factor[term[k]]), 'string_agg', ':') AS level,
        list_sort(list_filter(list_transform(term, lambda i, k: if(is_factor[i], i || ':' || levels[k], NULL)), lambda own: own IS NOT NULL)) AS support,
        len(support) = len(term) AS is_indicator
    FROM (
        SELECT g, t, term, unnest(combinations) AS levels, unnest(logit_standalone_positions(combinations)) AS place
        FROM (
            SELECT *, CASE
                WHEN width > 250 OR n_groups * width * width > 5000000 THEN logit_standalone_refuse(format(
                    'The model has {:.0f} columns in {} group(s). The limits of the standalone macros are 250 columns, and 5,000,000 for groups times columns squared.', width, n_groups
                ))
                ELSE list_reduce(
                    list_transform(choices, lambda own: [own]),
                    lambda so_far, own: flatten(list_transform(own[1], lambda level: list_transform(so_far, lambda start: start || [level]))),
                    [[]]::VARCHAR[][]
                )
            END AS combinations
            FROM logit_term_levels
        )
    ), logit_call
),
-- In a cell, each term has one column, or none at a reference level.
logit_places AS MATERIALIZED (
    SELECT own.cell, own.g, own.t, j, n, total
    FROM (
        SELECT cell, g, n, t, totals[t] AS total, list_transform(term, lambda i: coalesce(levels[i], '')) AS levels
        FROM logit_cells, logit_terms WHERE sign IS NOT NULL
    ) AS own LEFT JOIN logit_columns USING (g, t, levels)
),
logit_layout AS MATERIALIZED (
    SELECT cell, cell_key, g, sign, js FROM logit_cells JOIN (SELECT cell, list(j ORDER BY t) AS js FROM logit_places GROUP BY cell) USING (cell)
),
-- A number is centred if it has a parent: an earlier column that is 1 in just the same rows, such as the intercept.
logit_design AS MATERIALIZED (
    SELECT
        own.g, count(*) AS width,
        CASE WHEN count(DISTINCT own.name) < count(*) THEN error('Two terms would be named ' || logit_standalone_text(mode(own.name)) || '. Rename one of their columns or levels.')
            ELSE list(coalesce(parent.j, 0) ORDER BY own.j) END AS parents,
        list(if(parent.j IS NULL, 0, coalesce(mean, 0)) ORDER BY own.j) AS means,
        list(if(own.is_indicator, NULL, own.support) ORDER BY own.j) AS number_supports,
        list(own.support ORDER BY own.j) AS supports
    FROM logit_columns AS own
    LEFT JOIN logit_columns AS parent
        ON parent.g = own.g AND parent.support = own.support AND parent.is_indicator AND NOT own.is_indicator AND parent.j < own.j
    LEFT JOIN (SELECT g, j, sum(total) / sum(n) AS mean FROM logit_places GROUP BY g, j) AS found ON found.g = own.g AND found.j = own.j
    GROUP BY own.g
),
logit_start AS MATERIALIZED (
    SELECT
        *,
        CASE WHEN $q$, len(p['groups']) > 0, $q$ AND n_used <= coalesce(width, 0) THEN 'too_few_rows' WHEN n_events IN (0, n_used) THEN 'one_outcome' END AS trouble,
        if(intercept AND trouble IS NULL, ln(n_events / (n_used - n_events)), 0) AS null_log_odds
    FROM logit_groups LEFT JOIN logit_design USING (g), (SELECT intercept FROM logit_call)
    WHERE if(width IS NULL AND $q$, len(p['groups']) = 0, $q$, error('The model has no terms left. Add a predictor or an intercept.'), true)
),
-- Newton's method, with a row for each group and pass. The coefficients are those of the centred columns.
-- The first pass weighs all rows alike, and so finds the aliased columns. If earlier columns all but explain a number,
-- such as the cube of a year, it is replaced row by row with its residual, and that pass is made again.
-- DuckDB gives one thread to a step that starts from few rows, however many it scans, so each step also has empty ones.
logit_newton AS (
    (SELECT
        g, 0 AS passes, 0 AS iterations, false AS done, parents, means AS centres, logit_standalone_curvature(null_log_odds) AS flat_curvature,
        list_transform(means, lambda m, j: if(j = 1 AND intercept, null_log_odds - mean_offset, 0e0)) AS beta,
        list_transform(means, lambda m: 0e0) AS step,
        false AS full_step, 'inf'::DOUBLE AS certain,
        '-inf'::DOUBLE AS best,
        list_transform(means, lambda m: false) AS aliased,
        0 AS rounds, supports, number_supports, NULL::DOUBLE[][] AS basis, NULL::DOUBLE[] AS sizes,
        list_transform(means, lambda m: 0e0) AS noise,
        NULL::STRUCT(centres DOUBLE[], inverse DOUBLE[][], pivots DOUBLE[], diagonal DOUBLE[], kept BOOLEAN[], n_right DOUBLE, surest DOUBLE, information DOUBLE) AS found
    FROM logit_start WHERE trouble IS NULL AND width > 0
    UNION ALL BY NAME SELECT NULL AS g FROM range(16384))
    UNION ALL (
        WITH active AS MATERIALIZED (FROM logit_newton WHERE NOT done AND passes < 200),
        by_cell AS MATERIALIZED (
            SELECT
                cell, cell_key, sign, certain, if(passes = 0, flat_curvature, NULL) AS flat_curvature,
                if(basis IS NULL, NULL, list_transform(js, lambda j: if(basis[j] IS NULL, NULL, list_transform(js, lambda k: coalesce(basis[j][k], 0))))) AS amounts,
                $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$coalesce(beta[js[$q$, t, $q$]], 0) AS b$q$, t, $q$, coalesce(step[js[$q$, t, $q$]], 0) AS d$q$, t, $q$, coalesce(centres[js[$q$, t, $q$]], 0) AS m$q$, t, $q$,
                $q$)), ''), $q$
            FROM logit_layout JOIN active USING (g)
        ),
        by_row AS (
            SELECT
                *,
                (margin < certain)::DOUBLE * w * sign * logit_standalone_score(margin) AS score,
                w * coalesce(flat_curvature, (margin < certain)::DOUBLE * logit_standalone_curvature(margin)) AS curvature
            FROM (
                SELECT *, sign * (fixed$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$ + b$q$, t, $q$ * z$q$, t, $q$$q$)), ''), $q$) AS margin, sign * (0$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$ + d$q$, t, $q$ * z$q$, t, $q$$q$)), ''), $q$) AS gain
                FROM (
                    SELECT * EXCLUDE (amounts), $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$term$q$, t, $q$ - m$q$, t, $q$ AS z$q$, t, $q$, $q$)), ''), $q$
                    FROM logit_rows JOIN (FROM by_cell WHERE amounts IS NULL) USING (cell_key)
                    UNION ALL
                    SELECT * EXCLUDE (amounts, residuals), $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$coalesce(residuals[$q$, t, $q$], term$q$, t, $q$) - m$q$, t, $q$, $q$)), ''), $q$
                    FROM (
                        SELECT *, list_transform(amounts, lambda own: list_dot_product(own, [$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$term$q$, t, $q$, $q$)), ''), $q$])) AS residuals
                        FROM logit_rows JOIN (FROM by_cell WHERE amounts IS NOT NULL) USING (cell_key)
                    )
                )
            )
        ),
        sums AS MATERIALIZED (
            FROM (
                SELECT
                    cell,
                    sum(w * logit_standalone_log_likelihood(margin)) AS log_likelihood,
                    sum(curvature) AS information,
                    sum(w * (margin > 0 OR (margin = 0 AND sign < 0))::DOUBLE) AS n_right,
                    max(margin) AS surest,
                    max(abs(gain) * (least(margin, margin - gain) < certain)::DOUBLE) AS moved,
                    max(-gain / (10 + abs(margin - gain))) AS overshoot,
                    [$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$
                        [sum(score * z$q$, t, $q$)$q$, logit_standalone_join(list_transform(p['t'][:t], lambda u: concat($q$, sum(weighted$q$, t, $q$ * z$q$, u, $q$)$q$)), ''), $q$],$q$)), ''), $q$
                    ] AS products
                FROM (SELECT *, $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$curvature * z$q$, t, $q$ AS weighted$q$, t, $q$, $q$)), ''), $q$ FROM by_row)
                GROUP BY cell
            ) JOIN logit_layout USING (cell)
        ),
        -- For each column j: the gradient at k = 0, and the lower triangle of the information after that.
        entries AS (
            SELECT g, j, k, sum(total) AS total
            FROM (
                SELECT g, j, unnest(ks) AS k, unnest(totals) AS total
                FROM (SELECT g, unnest(js) AS j, unnest(list_transform(js, lambda own, t: [0] || js[:t])) AS ks, unnest(products) AS totals FROM sums)
                WHERE j IS NOT NULL
            ) GROUP BY ALL
        ),
        triangles AS (
            SELECT g, list(totals ORDER BY j) AS triangle
            FROM (
                SELECT g, j, list(coalesce(total, 0) ORDER BY k) AS totals
                FROM (SELECT g, j, unnest(range(j + 1)) AS k FROM (SELECT g, unnest(logit_standalone_positions(beta)) AS j FROM active))
                LEFT JOIN entries USING (g, j, k) GROUP BY g, j
            ) GROUP BY g
        ),
        evaluated AS (
            SELECT
                *, len(beta) AS width,
                list_transform(triangle, lambda own: own[-1]) AS diagonal,
                -- A step is taken back if it lowers the likelihood by more than rounding, or throws some row far to the wrong side.
                coalesce(isfinite(log_likelihood) AND log_likelihood >= best - 1e-10 * abs(best) - 1e-12 AND overshoot <= 1, false) AS accepted,
                least(0.5, 0.9 / greatest(overshoot, 1)) AS shrink
            FROM active JOIN triangles USING (g) JOIN (
                SELECT g, sum(log_likelihood) AS log_likelihood, sum(information) AS information, sum(n_right) AS n_right,
                    max(surest) AS surest, max(moved) AS moved, max(overshoot) AS overshoot
                FROM sums GROUP BY g
            ) USING (g)
        ),
        matrices AS MATERIALIZED (
            SELECT
                *,
                list_transform(diagonal, lambda own, j: CASE
                    WHEN aliased[j] THEN 'inf'::DOUBLE
                    WHEN passes = 0 THEN greatest(own * 1e-08, noise[j] * noise[j] * information)
                    ELSE own * 1e-10
                END) AS floors,
                list_transform(triangle, lambda own, j: list_concat(
                    list_transform(diagonal, lambda unused, k: triangle[greatest(j, k)][least(j, k) + 1]),
                    list_transform(diagonal, lambda unused, k: (j = k)::DOUBLE),
                    own[:1]
                )) AS matrix,
                -- The centres follow the weights, so that a far row which comes to count for nothing takes no precision with it.
                list_transform(parents, lambda parent, j: if(parent > 0 AND diagonal[parent] > 0, triangle[j][parent + 1] / diagonal[parent], 0))
                    .list_transform(lambda shift, j: if(abs(centres[j] + shift) < 1e-9 * abs(centres[j]), -centres[j], shift)) AS shifts
            FROM evaluated
        ),
        eliminated AS MATERIALIZED (SELECT * EXCLUDE (matrix, triangle), logit_standalone_eliminate(matrix, floors) AS reduced FROM matrices),
        factored AS MATERIALIZED (
            SELECT
                * EXCLUDE (reduced),
                list_transform(reduced, lambda own, j: own[j]) AS pivots,
                list_transform(reduced, lambda own, j: own[j] > floors[j]) AS kept,
                list_transform(reduced, lambda own: own[width + 1:2 * width]) AS inverse,
                list_transform(reduced, lambda own: own[-1]) AS gradient,
                list_transform(reduced, lambda own, j: if(own[j] > floors[j], own[-1] / own[j], 0)) AS factors
            FROM eliminated
        ),
        solved AS MATERIALIZED (
            SELECT
                *, logit_standalone_combine(inverse, factors) AS newton_step,
                -- The last step hardly moved a row, the next is far smaller, and nothing pulls on a column that was passed over.
                accepted AND full_step AND passes > 1 AND moved < 1e-4
                    AND list_dot_product(gradient, factors) <= 1e-16 * information
                    AND list_bool_and(list_transform(gradient, lambda own, j: kept[j] OR aliased[j] OR abs(own) <= 1e-7 * sqrt(diagonal[j] * (information + 1))))
                    AS converged,
                -- A residual takes only from columns that are 0 wherever its own is, so that a row still has one value for each term.
                if(passes = 0 AND rounds < 4, list_transform(inverse, lambda vector, j: if(
                    number_supports[j] IS NOT NULL AND pivots[j] < 1e-07 * diagonal[j] AND diagonal[j] > noise[j] * noise[j] * information,
                    list_transform(vector, lambda own, k: if(list_has_all(supports[k], number_supports[j]), own, 0)), NULL
                )), NULL) AS replacements,
                coalesce(sizes, list_transform(diagonal, lambda own, j: sqrt(own / information) + abs(centres[j]))) AS design_sizes
            FROM factored
        ),
        replaced AS MATERIALIZED (
            SELECT
                *, coalesce(list_count(replacements) > 0, false) AS again,
                list_transform(replacements, lambda vector: logit_standalone_recentre(vector, parents, list_transform(centres, lambda m: -m)))
                    .list_transform(lambda vector, j: coalesce(logit_standalone_in_design(vector, basis), basis[j])) AS new_basis
            FROM solved
        )
        SELECT
            g, passes + (NOT again)::INTEGER, iterations + (accepted AND NOT again)::INTEGER, converged, parents,
            CASE
                WHEN again THEN list_transform(centres, lambda m, j: if(replacements[j] IS NULL, m, 0))
                WHEN accepted AND NOT converged THEN list_transform(centres, lambda m, j: m + shifts[j])
                ELSE centres
            END,
            flat_curvature,
            CASE
                WHEN again THEN beta
                WHEN converged THEN list_transform(beta, lambda b, j: b + newton_step[j])
                WHEN accepted THEN logit_standalone_recentre(list_transform(beta, lambda b, j: b + newton_step[j]), parents, shifts)
                ELSE list_transform(beta, lambda b, j: b - (1 - shrink) * step[j])
            END,
            if(accepted AND NOT again, logit_standalone_recentre(newton_step, parents, shifts), list_transform(step, lambda d: shrink * d)),
            accepted,
            -- Once a step promises no gain, rows that are all but certain go to their limit. Separation then shows as a lost rank.
            if(accepted AND NOT again AND list_dot_product(gradient, factors) < 1e-14, 30, 'inf'::DOUBLE),
            if(accepted, log_likelihood, best),
            if(passes = 0 AND NOT again, list_transform(kept, lambda own: NOT own), aliased),
            rounds + again::INTEGER, supports, number_supports, if(again, new_basis, basis), design_sizes,
            if(again, list_transform(new_basis, lambda amounts: 1e-12 * coalesce(
                list_dot_product(list_transform(amounts, lambda own: abs(own)), design_sizes), 0
            )), noise),
            if(converged OR passes = 0, {
                'centres': centres, 'inverse': inverse, 'pivots': pivots, 'diagonal': diagonal, 'kept': kept,
                'n_right': n_right, 'surest': surest, 'information': information
            }, NULL)
        FROM replaced
        UNION ALL BY NAME SELECT NULL AS g FROM range(16384) WHERE EXISTS (FROM active)
    )
),
logit_passes AS MATERIALIZED (FROM logit_newton WHERE g IS NOT NULL),
-- Sums of squares cannot tell an aliased column from one that is nearly so, but the rows can.
-- The first pass's null vectors, mixed in unrelated amounts, must leave nothing in any row but rounding, which grows with the rows.
logit_null_vectors AS (
    SELECT
        g, found.centres AS centres, basis,
        logit_standalone_combine(found.inverse, list_transform(aliased, lambda own, j: if(own, (2 + sin(j)) / if(slack[j] > 0, slack[j], 1), 0))) AS vector,
        list_dot_product(list_transform(vector, lambda own: abs(own)), slack) AS tolerance
    FROM (
        SELECT *, list_transform(found.diagonal, lambda own, j:
            least(1e-11 + 4e-16 * n_used, 1e-9) * sqrt(own / flat_curvature / n_used) + 1e-13 * abs(found.centres[j]) + noise[j]
        ) AS slack
        FROM logit_passes JOIN logit_start USING (g) WHERE passes = 1 AND list_bool_or(aliased)
    )
),
logit_null_cells AS MATERIALIZED (
    SELECT
        g, cell_key, tolerance, if(basis IS NULL, NULL, list_transform(js, lambda j: if(basis[j] IS NULL, NULL, list_transform(js, lambda k: coalesce(basis[j][k], 0))))) AS amounts,
        $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$coalesce(vector[js[$q$, t, $q$]], 0) AS d$q$, t, $q$, coalesce(centres[js[$q$, t, $q$]], 0) AS m$q$, t, $q$, $q$)), ''), $q$
    FROM logit_layout JOIN logit_null_vectors USING (g)
),
logit_null_rows AS MATERIALIZED (
    SELECT g, tolerance, max(abs(0$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$ + d$q$, t, $q$ * z$q$, t, $q$$q$)), ''), $q$)) AS remainder
    FROM (
        SELECT * EXCLUDE (amounts), $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$term$q$, t, $q$ - m$q$, t, $q$ AS z$q$, t, $q$, $q$)), ''), $q$
        FROM logit_rows JOIN (FROM logit_null_cells WHERE amounts IS NULL) USING (cell_key)
        UNION ALL
        SELECT * EXCLUDE (amounts, residuals), $q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$coalesce(residuals[$q$, t, $q$], term$q$, t, $q$) - m$q$, t, $q$, $q$)), ''), $q$
        FROM (
            SELECT *, list_transform(amounts, lambda own: list_dot_product(own, [$q$, logit_standalone_join(list_transform(p['t'], lambda t: concat($q$term$q$, t, $q$, $q$)), ''), $q$])) AS residuals
            FROM logit_rows JOIN (FROM logit_null_cells WHERE amounts IS NOT NULL) USING (cell_key)
        )
    ) GROUP BY g, tolerance
),
logit_nearly_aliased AS (
    SELECT g FROM logit_null_rows WHERE NOT remainder <= tolerance OR isinf(tolerance) OR isnan(tolerance)
),
-- A column that was passed over at the end, though it is not aliased, can move without changing any row that is still
-- in doubt. So the rows are separated, and no term in its null vector has an estimate.
logit_limits AS MATERIALIZED (
    SELECT
        g, passes + rounds AS passes, iterations, parents, beta, best, aliased, basis, first_spreads, found.*,
        list_transform(centres, lambda m: -m) AS uncentre,
        list_transform(found.kept, lambda own, j: NOT own AND NOT aliased[j]) AS lost,
        list_transform(found.inverse, lambda vector, j: list_transform(vector, lambda own, k: if(
            lost[j] AND (k = j OR list_contains(parents, k) OR own * own * found.diagonal[k] > 1e-12 * found.diagonal[j]), own, 0
        ))) AS null_vectors,
        list_transform(found.inverse, lambda vector, j: list_transform(vector, lambda own: if(found.kept[j], own / sqrt(found.pivots[j]), 0))) AS centred_root
    FROM logit_passes JOIN (
        SELECT g, list_transform(found.diagonal, lambda own: own / found.information) AS first_spreads FROM logit_passes WHERE passes = 1
    ) USING (g)
    WHERE done
),
logit_lifted AS MATERIALIZED (
    SELECT
        *,
        list_transform(centred_root, lambda vector: logit_standalone_recentre(vector, parents, uncentre)).list_transform(lambda vector: logit_standalone_in_design(vector, basis)) AS root,
        list_transform(null_vectors, lambda vector, j: if(lost[j], logit_standalone_recentre(vector, parents, uncentre), NULL)) AS moves,
        list_transform(null_vectors, lambda vector, j: if(
            lost[j], logit_standalone_recentre(list_transform(vector, lambda own: abs(own)), parents, list_transform(centres, lambda m: abs(m))), NULL
        )) AS reaches,
        -- Under separation, a column may rest only on rows that are all but certain. Its error is then hundreds of log-odds
        -- over its spread. A far row widens the first spread, so that one counts only where the error dwarfs the estimate.
        list_transform(logit_standalone_positions(beta), lambda k: list_sum(list_transform(centred_root, lambda vector: vector[k] * vector[k])))
            .list_transform(lambda variance, k: list_bool_or(lost) AND kept[k] AND greatest(1e4, 1e8 / information) < variance * greatest(
                if(parents[k] > 0, diagonal[k] / diagonal[parents[k]], 0),
                if(beta[k] * beta[k] < 1e-3 * variance, if(is_indicator[k], 1, first_spreads[k]), 0)
            )) AS faint,
        logit_standalone_combine(null_vectors, list_transform(beta, lambda b, j: if(lost[j], b, 0))) AS drift
    FROM logit_limits JOIN (SELECT g, list(is_indicator ORDER BY j) AS is_indicator FROM logit_columns GROUP BY g) USING (g)
),
logit_in_basis AS MATERIALIZED (
    SELECT
        *,
        list_transform(lost, lambda own, k: NOT aliased[k] AND (own OR faint[k] OR list_bool_or(list_transform(lost, lambda other, j:
            (faint[j] AND parents[j] = k AND centres[j] <> 0)
            OR (other AND abs(moves[j][k]) > 1e-9 * reaches[j][k] + if(diagonal[k] > 0, 1e-6 * sqrt(diagonal[j] / diagonal[k]), 0))
        )))) AS unbounded,
        logit_standalone_recentre(list_transform(beta, lambda b, j: b - drift[j]), parents, uncentre) AS basis_estimates,
        logit_standalone_recentre(drift, parents, uncentre) AS basis_direction
    FROM logit_lifted
),
logit_solutions AS MATERIALIZED (
    SELECT
        *,
        list_transform(unbounded, lambda own, k: own OR (NOT aliased[k] AND list_bool_or(
            list_transform(unbounded, lambda other, j: other AND coalesce(basis[j][k], 0) <> 0)
        ))) AS separated,
        logit_standalone_in_design(basis_estimates, basis) AS estimates,
        logit_standalone_in_design(basis_direction, basis) AS direction,
        list_transform(logit_standalone_positions(beta), lambda k: sqrt(list_sum(list_transform(root, lambda vector: vector[k] * vector[k])))) AS std_errors,
        list_position(list_transform(kept, lambda own, j:
            (own AND NOT separated[j] AND pivots[j] < 1e-08 * diagonal[j])
            OR (lost[j] AND surest < 10)
            -- A residual that far rows shaped can lose its rank when they come to count for nothing, with no separation.
            OR (basis[j] IS NOT NULL AND unbounded[j] AND diagonal[j] > 0)
            OR (NOT aliased[j] AND parents[j] > 0 AND aliased[parents[j]])
        ), true) AS imprecise
    FROM logit_in_basis
),
logit_fits AS MATERIALIZED (
    SELECT
        own.* EXCLUDE (parents, supports, number_supports), solution.* EXCLUDE (g),
        CASE
            WHEN trouble IS NOT NULL THEN trouble
            WHEN solution.g IS NOT NULL AND imprecise IS NULL AND nearly.g IS NULL THEN 'ok'
            WHEN $q$, len(p['groups']) > 0, $q$ OR (imprecise IS NULL AND nearly.g IS NULL) THEN 'not_converged'
            ELSE logit_standalone_refuse(concat(
                'The standalone macros cannot fit ', (
                    SELECT logit_standalone_listing(list(name ORDER BY j)) FROM logit_columns, logit_passes
                    WHERE passes = 1 AND (aliased[j] OR j IN (SELECT imprecise FROM logit_solutions))
                ), ' precisely: it is very nearly a combination of earlier terms, or its units are extreme. ',
                'Centre and scale the numbers in it, as in I(year - 2000).'
            ))
        END AS status
    FROM logit_start AS own LEFT JOIN logit_solutions AS solution USING (g) LEFT JOIN logit_nearly_aliased AS nearly USING (g)
),
$q$, CASE WHEN result <> 'statistics' THEN concat($q$logit_coefficients AS (
    SELECT
        g, j,
        CAST("term" AS VARCHAR) AS "term",
        CAST("variable" AS VARCHAR) AS "variable",
        CAST("level" AS VARCHAR) AS "level",
        CAST("estimate" AS DOUBLE) AS "estimate",
        CAST("std_error" AS DOUBLE) AS "std_error",
        CAST("statistic" AS DOUBLE) AS "statistic",
        CAST("p_value" AS DOUBLE) AS "p_value",
        CAST("conf_low" AS DOUBLE) AS "conf_low",
        CAST("conf_high" AS DOUBLE) AS "conf_high",
        CAST("odds_ratio" AS DOUBLE) AS "odds_ratio",
        CAST("odds_ratio_low" AS DOUBLE) AS "odds_ratio_low",
        CAST("odds_ratio_high" AS DOUBLE) AS "odds_ratio_high",
        CAST("status" AS VARCHAR) AS "status",
        CAST(NULL AS VARCHAR) AS "outcome",
        CAST("n" AS BIGINT) AS "n",
        CAST("n_dropped" AS BIGINT) AS "n_dropped",

    FROM (
        SELECT
            *, estimate / std_error AS statistic, if(estimate IS NULL, NULL, logit_standalone_two_sided(estimate / std_error)) AS p_value,
            estimate - critical * std_error AS conf_low, estimate + critical * std_error AS conf_high,
            exp(estimate) AS odds_ratio, exp(conf_low) AS odds_ratio_low, exp(conf_high) AS odds_ratio_high
        FROM (
            SELECT
                g, j, name AS term, variable, level, n_used AS n, n_dropped,
                CASE WHEN fit.status <> 'ok' THEN fit.status WHEN aliased[j] THEN 'aliased' WHEN separated[j] THEN 'separated' ELSE 'ok' END AS status,
                if(fit.status = 'ok' AND NOT aliased[j] AND NOT separated[j], estimates[j], NULL) AS estimate,
                if(estimate IS NULL, NULL, std_errors[j]) AS std_error
            FROM logit_columns JOIN logit_fits AS fit USING (g)
        ), (SELECT logit_standalone_critical_value(coalesce(CAST(options ->> 'conf_level' AS DOUBLE), 0.95)) AS critical FROM logit_call)
    )
),
$q$) END, $q$$q$, CASE WHEN result <> 'coefficients' THEN concat($q$$q$, CASE WHEN list_contains(p['roles'], 'offset') THEN concat($q$-- The null model keeps the offset, so its intercept takes steps of its own, inside bounds that close in.
logit_null_steps AS (
    SELECT
        g, 0 AS passes, intercept, if(intercept, null_log_odds - mean_offset, 0e0) AS b, '-inf'::DOUBLE AS low, 'inf'::DOUBLE AS high,
        NULL::DOUBLE AS log_likelihood, false AS done
    FROM logit_start WHERE trouble IS NULL
    UNION ALL
    SELECT
        g, passes + 1, intercept, if(b + step BETWEEN above AND below, b + step, (above + below) / 2), above, below,
        total, NOT intercept OR abs(score) <= 1e-7 * curvature OR below - above < 1e-9
    FROM (
        SELECT
            g, passes, intercept, b, low, high, sum(w * logit_standalone_log_likelihood(margin)) AS total,
            sum(w * sign * logit_standalone_score(margin)) AS score, sum(w * logit_standalone_curvature(margin)) AS curvature,
            greatest(least(score / (curvature + 1e-300), 2 ^ passes), -(2 ^ passes)) AS step,
            if(score > 0, b, low) AS above, if(score > 0, high, b) AS below
        FROM (
            SELECT *, sign * (b + fixed) AS margin
            FROM logit_rows JOIN (FROM logit_layout JOIN logit_null_steps USING (g) WHERE NOT done AND passes < 200) USING (cell_key)
        ) GROUP BY g, passes, intercept, b, low, high
    )
),
logit_null AS (SELECT g, log_likelihood AS null_value FROM logit_null_steps WHERE done),
$q$) END, $q$$q$, CASE WHEN NOT list_contains(p['roles'], 'offset') THEN concat($q$logit_null AS (
    SELECT g, n_events * logit_standalone_log_likelihood(null_log_odds) + (n_used - n_events) * logit_standalone_log_likelihood(-null_log_odds) AS null_value FROM logit_start
),
$q$) END, $q$logit_statistics AS (
    SELECT
        g, 1 AS j,
        CAST("model" AS VARCHAR) AS "model",
        CAST("event" AS VARCHAR) AS "event",
        CAST("n" AS BIGINT) AS "n",
        CAST("n_events" AS BIGINT) AS "n_events",
        CAST("n_dropped" AS BIGINT) AS "n_dropped",
        CAST("n_parameters" AS BIGINT) AS "n_parameters",
        CAST("log_likelihood" AS DOUBLE) AS "log_likelihood",
        CAST("null_log_likelihood" AS DOUBLE) AS "null_log_likelihood",
        CAST("lr_statistic" AS DOUBLE) AS "lr_statistic",
        CAST("lr_df" AS BIGINT) AS "lr_df",
        CAST("lr_p_value" AS DOUBLE) AS "lr_p_value",
        CAST("aic" AS DOUBLE) AS "aic",
        CAST("bic" AS DOUBLE) AS "bic",
        CAST("r2_mcfadden" AS DOUBLE) AS "r2_mcfadden",
        CAST("r2_cox_snell" AS DOUBLE) AS "r2_cox_snell",
        CAST("r2_nagelkerke" AS DOUBLE) AS "r2_nagelkerke",
        CAST("accuracy" AS DOUBLE) AS "accuracy",
        CAST("baseline_accuracy" AS DOUBLE) AS "baseline_accuracy",
        CAST("converged" AS BOOLEAN) AS "converged",
        CAST("iterations" AS BIGINT) AS "iterations",
        CAST("passes" AS BIGINT) AS "passes",
        CAST("status" AS VARCHAR) AS "status",
        CAST(NULL AS BIGINT) AS "n_clusters",
        CAST(NULL AS DOUBLE) AS "wald_statistic",
        CAST(NULL AS BIGINT) AS "wald_df",
        CAST(NULL AS DOUBLE) AS "wald_p_value",
        CAST(NULL AS VARCHAR) AS "penalty",
        CAST(NULL AS DOUBLE) AS "strength",
        CAST(NULL AS BIGINT) AS "n_set_aside",
        CAST(NULL AS BIGINT) AS "n_sets",
        CAST(NULL AS BIGINT) AS "n_strata",
        CAST(NULL AS BIGINT) AS "design_df",

    FROM (
        SELECT
            *, 'logit' AS model, n_used AS n,
            n_parameters - intercept::INTEGER AS lr_df,
            if(lr_df > 0, greatest(2 * (log_likelihood - null_log_likelihood), 0), NULL) AS lr_statistic,
            2 * n_parameters - 2 * log_likelihood AS aic,
            ln(greatest(n_used, 1)) * n_parameters - 2 * log_likelihood AS bic,
            1 - log_likelihood / null_log_likelihood AS r2_mcfadden,
            1 - exp(2 * (null_log_likelihood - log_likelihood) / n_used) AS r2_cox_snell,
            r2_cox_snell / (1 - exp(2 * null_log_likelihood / n_used)) AS r2_nagelkerke,
            if(converged, n_right / n_used, NULL) AS accuracy,
            greatest(n_events, n_used - n_events) / nullif(n_used, 0) AS baseline_accuracy,
            logit_standalone_chi_square_tail(2 * greatest(log_likelihood - null_log_likelihood, 0), n_parameters - intercept::INTEGER) AS lr_p_value
        FROM (
            SELECT
                * REPLACE (if(status = 'ok' AND list_bool_or(separated), 'separated', status) AS status), status = 'ok' AS converged,
                if(json_exists(options, 'trials'), variables[1].label, chosen[1]) AS event,
                if(status = 'ok', width - len(list_filter(aliased, lambda own: own)), NULL) AS n_parameters,
                if(status = 'ok', best, NULL) AS log_likelihood,
                if(status = 'ok', null_value, NULL) AS null_log_likelihood
            FROM logit_fits LEFT JOIN logit_null USING (g), logit_choices, (SELECT options, variables FROM logit_call)
        )
    )
),
$q$) END, $q$logit_result AS ($q$, CASE WHEN result <> 'fit' THEN concat($q$
    SELECT $q$, logit_standalone_join(list_transform(p['groups'], lambda i: concat($q$key$q$, i, $q$ AS $q$, logit_standalone_key_name(p['variables'][i].label, result), $q$, $q$)), ''), $q$own.* EXCLUDE (g, j)
    FROM logit_$q$, result, $q$ AS own JOIN logit_groups USING (g) ORDER BY g, j
$q$) END, $q$$q$, CASE WHEN result = 'fit' THEN concat($q$
    SELECT options ->> 'formula' AS formula, CAST(to_json({
        'format': 'logit_sql standalone model',
        'version': 1,
        'options': options,
        'variables': list_transform(variables, lambda v, i: struct_insert(v, is_factor := is_factor[i], kind := logit_standalone_kind(types[i]), levels := all_levels[i], chosen := chosen[i])),
        'terms': terms,
        'columns': list_transform(column_types, lambda own: [own[1], logit_standalone_kind(own[2])]),
        'groups': (
            SELECT list({
                'keys': keys, 'fitted': status = 'ok', 'levels': factor_levels, 'references': reference_levels, 'names': names, 'places': places,
                'estimates': estimates, 'root': root, 'direction': direction
            } ORDER BY g)
            FROM logit_fits LEFT JOIN (
                SELECT g, list(name ORDER BY j) AS names, list(logit_standalone_place(t, levels) ORDER BY j) AS places FROM logit_columns GROUP BY g
            ) USING (g)
        ),
        'coefficients': (SELECT list(struct_pack(g, "term", "variable", "level", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "odds_ratio", "odds_ratio_low", "odds_ratio_high", "status", "outcome", "n", "n_dropped") ORDER BY g, j) FROM logit_coefficients),
        'statistics': (SELECT list(struct_pack(g, "model", "event", "n", "n_events", "n_dropped", "n_parameters", "log_likelihood", "null_log_likelihood", "lr_statistic", "lr_df", "lr_p_value", "aic", "bic", "r2_mcfadden", "r2_cox_snell", "r2_nagelkerke", "accuracy", "baseline_accuracy", "converged", "iterations", "passes", "status", "n_clusters", "wald_statistic", "wald_df", "wald_p_value", "penalty", "strength", "n_set_aside", "n_sets", "n_strata", "design_df") ORDER BY g) FROM logit_statistics)
    }) AS VARCHAR) AS model
    FROM logit_call, logit_choices
$q$) END, $q$)
FROM logit_result
$q$))[1];

CREATE OR REPLACE MACRO logit_standalone_stored_query(stored) AS concat($q$
SELECT CASE
    WHEN count(model) > 1 THEN error(concat($q$, logit_standalone_text(logit_standalone_text(stored)), $q$, ' holds several models. Choose one, with a view or a SELECT in its place.'))
    WHEN NOT coalesce(json_valid(any_value(model)), false)
        THEN error(concat($q$, logit_standalone_text(logit_standalone_text(stored)), $q$, ' holds no model: it needs one row with a model column, as logit_fit gives. To fit one, give a formula.'))
    WHEN (any_value(model) ->> 'format') = 'logit_sql standalone model' AND (any_value(model) ->> 'version') = '1' THEN any_value(model)
    ELSE logit_standalone_refuse(concat(
        'The model in ', $q$, logit_standalone_text(logit_standalone_text(stored)), $q$, ' was not made by this version of the standalone logit_fit, so the standalone macros cannot read it.'
    ))
END AS model
FROM (
    SELECT NULL::VARCHAR AS model WHERE false
    UNION ALL BY NAME
    FROM $q$, if(regexp_matches(stored, '(?i)\.json$'), '(SELECT content AS model FROM read_text(' || logit_standalone_text(stored) || '))', logit_standalone_source(stored)), $q$
)
$q$);

CREATE OR REPLACE MACRO logit_standalone_table_query(stored, options, result) AS concat($q$
WITH logit_stored AS MATERIALIZED ($q$, logit_standalone_stored_query(stored), $q$),
logit_checked AS MATERIALIZED (
    SELECT CASE
        WHEN lower(to_json(logit_standalone_group_by(model -> 'options'))) = lower($q$, logit_standalone_text(to_json(logit_standalone_group_by(options))::VARCHAR), $q$) THEN model
        ELSE error('Name the stored model''s groups: group_by := [' || logit_standalone_listing(logit_standalone_group_by(model -> 'options')) || '].')
    END AS model FROM logit_stored
)
SELECT $q$, logit_standalone_join(list_transform(logit_standalone_positions(logit_standalone_group_by(options)), lambda k: concat($q$keys[own.g][$q$, k, $q$] AS $q$, logit_standalone_key_name(logit_standalone_group_by(options)[k], result), $q$, $q$)), ''), $q$own.* EXCLUDE (g)
FROM (
    SELECT CAST(model -> '$.groups[*].keys' AS VARCHAR[][]) AS keys, unnest(CAST(model -> '$q$, result, $q$' AS STRUCT(g BIGINT
        $q$, CASE WHEN result = 'coefficients' THEN concat($q$, "term" VARCHAR, "variable" VARCHAR, "level" VARCHAR, "estimate" DOUBLE, "std_error" DOUBLE, "statistic" DOUBLE, "p_value" DOUBLE, "conf_low" DOUBLE, "conf_high" DOUBLE, "odds_ratio" DOUBLE, "odds_ratio_low" DOUBLE, "odds_ratio_high" DOUBLE, "status" VARCHAR, "outcome" VARCHAR, "n" BIGINT, "n_dropped" BIGINT$q$) END, $q$
        $q$, CASE WHEN result = 'statistics' THEN concat($q$, "model" VARCHAR, "event" VARCHAR, "n" BIGINT, "n_events" BIGINT, "n_dropped" BIGINT, "n_parameters" BIGINT, "log_likelihood" DOUBLE, "null_log_likelihood" DOUBLE, "lr_statistic" DOUBLE, "lr_df" BIGINT, "lr_p_value" DOUBLE, "aic" DOUBLE, "bic" DOUBLE, "r2_mcfadden" DOUBLE, "r2_cox_snell" DOUBLE, "r2_nagelkerke" DOUBLE, "accuracy" DOUBLE, "baseline_accuracy" DOUBLE, "converged" BOOLEAN, "iterations" BIGINT, "passes" BIGINT, "status" VARCHAR, "n_clusters" BIGINT, "wald_statistic" DOUBLE, "wald_df" BIGINT, "wald_p_value" DOUBLE, "penalty" VARCHAR, "strength" DOUBLE, "n_set_aside" BIGINT, "n_sets" BIGINT, "n_strata" BIGINT, "design_df" BIGINT$q$) END, $q$
    )[])) AS own
    FROM logit_checked
)
$q$);

CREATE OR REPLACE MACRO logit_standalone_predict_query(stored, source, options) AS [options].list_transform(lambda given: {
    'kind': coalesce(given ->> 'kind', 'probability'),
    'name': coalesce(given ->> 'name', replace(given ->> 'kind', 'class', 'predicted'), 'probability'),
    'threshold': coalesce(given ->> 'threshold', '0.5'),
    'ends': if((given ->> 'interval') = 'true', ['', '_low', '_high'], [''])
}).list_transform(lambda p: concat($q$
-- The model is a row of a table, which cannot be read while this query is written. So the query is the same for every
-- model: it finds the columns by name, and runs each variable's program.
WITH logit_source AS NOT MATERIALIZED (FROM $q$, logit_standalone_source(source), $q$),
logit_stored AS MATERIALIZED ($q$, logit_standalone_stored_query(stored), $q$),
logit_parsed AS MATERIALIZED (
    SELECT
        from_json(model -> 'variables', '[{"role": "VARCHAR", "program": ["VARCHAR"], "is_factor": "BOOLEAN", "levels": ["VARCHAR"], "chosen": "VARCHAR"}]') AS variables,
        from_json(model -> 'groups', '[{"keys": ["VARCHAR"], "fitted": "BOOLEAN", "levels": [["VARCHAR"]], "places": ["VARCHAR"],
            "estimates": ["DOUBLE"], "direction": ["DOUBLE"], "root": [["DOUBLE"]]}]') AS groups,
        CAST(model -> 'terms' AS BIGINT[][]) AS terms,
        logit_standalone_critical_value(coalesce(CAST(model ->> '$.options.conf_level' AS DOUBLE), 0.95)) AS critical,
        names, types
    FROM logit_stored, (SELECT list(lower(column_name)) AS names, list(column_type) AS types FROM (DESCRIBE FROM logit_source))
),
logit_variables AS MATERIALIZED (
    SELECT
        *, list_transform(variables, lambda v: list_transform(if(v.role IN ('outcome', 'weights', 'trials'), [], v.program), lambda token: {
            'operation': if(token[1] IN ('$', '#'), token[1], token),
            'number': CASE
                WHEN token[1] <> '$' THEN TRY_CAST(token[2:] AS DOUBLE)
                WHEN NOT list_contains(names, lower(token[2:])) THEN error('The model needs the column ' || logit_standalone_text(token[2:]) || ', which these rows lack.')
                WHEN (len(v.program) > 1 OR NOT (v.is_factor OR v.role = 'group')) AND NOT logit_standalone_is_numeric(types[list_position(names, lower(token[2:]))])
                    THEN error('The column ' || logit_standalone_text(token[2:]) || ' was numeric in the fit, and is not in these rows.')
                ELSE list_position(names, lower(token[2:]))
            END
        })) AS programs,
        list_filter(logit_standalone_positions(variables), lambda i: variables[i].is_factor) AS factors,
        list_filter(logit_standalone_positions(variables), lambda i: variables[i].role = 'group') AS keys
    FROM logit_parsed
),
-- A row's values are its columns, then the number 1, then the variables that are computed. A slot is a place among them.
-- A column of the design is known by its term and by its levels' places, which are the digits of one number.
logit_slots AS MATERIALIZED (
    SELECT
        *,
        list_transform(programs, lambda program, i: if(len(program) = 1, program[1].number::BIGINT, len(names) + 1 + list_position(short || long, i))) AS slots,
        list_transform(terms, lambda term: list_transform(factors, lambda i: if(list_contains(term, i), list_product(
            [len(terms)] || list_transform(list_filter(term, lambda k: k < i AND variables[k].is_factor), lambda k: len(variables[k].levels))
        ), 0))) AS strides,
        list_filter(logit_standalone_positions(terms), lambda t: len(terms[t]) < 2 AND NOT list_has_any(terms[t], factors)) AS plain
    FROM (
        -- A short program is at most a function of one operation, and needs no stack. I() changes nothing.
        SELECT
            *, list_transform(programs, lambda program: list_filter(program, lambda token: token.operation <> 'I')) AS steps,
            list_filter(logit_standalone_positions(programs), lambda i: len(programs[i]) > 1 AND regexp_full_match(
                logit_standalone_join(list_transform(steps[i], lambda token: token.operation), ' '), '[$#]( [$#] [-+*/^])?( [~a-z]\w*)?'
            )) AS short,
            list_filter(logit_standalone_positions(programs), lambda i: len(programs[i]) > 1 AND NOT list_contains(short, i)) AS long
        FROM logit_variables
    )
),
logit_groups AS MATERIALIZED (
    SELECT
        row_number() OVER () AS g, hash(key) % count(*) OVER () AS bucket, key, estimates || [0e0] AS estimates, direction || [0e0] AS direction,
        list_transform(root, lambda vector: vector || [0e0]) AS root,
        list_transform(places, lambda place: string_split_regex(place, '[:,]')).list_transform(lambda parts: parts[1]::BIGINT + list_sum(
            [0e0] || list_transform(terms[parts[1]::BIGINT], lambda i, k:
                strides[parts[1]::BIGINT][list_position(factors, i)] * (list_position(variables[i].levels, decode(unhex(parts[k + 1]))) - 1))
        )) AS codes,
        list_transform(plain, lambda t: list_position(codes, t)) AS plain_columns,
        flatten(list_transform(factors, lambda i, k: list_transform(levels[i], lambda level: k + len(factors) * (list_position(variables[i].levels, level) - 1e0)))) AS present
    FROM (SELECT own.*, CAST(own.keys AS VARCHAR) AS key FROM (SELECT unnest(groups) AS own FROM logit_slots) WHERE own.fitted),
        (SELECT variables, terms, factors, strides, plain FROM logit_slots)
),
-- Each part is a column of its own, since a lambda copies the whole of any column that it uses.
logit_model AS MATERIALIZED (
    SELECT
        list_transform(list_select(steps, short), lambda program: {
            'x': if(program[1].operation = '$', program[1].number::BIGINT, NULL),
            'y': if(program[2].operation = '$', program[2].number::BIGINT, NULL),
            'x_number': if(program[1].operation = '#', program[1].number, NULL),
            'y_number': if(program[2].operation = '#', program[2].number, NULL),
        }) AS logit_short,
        list_transform(short, lambda i: coalesce(steps[i][3].operation, '')) AS logit_operations,
        list_transform(short, lambda i: if(len(steps[i]) % 2 = 0, steps[i][-1].operation, '')) AS logit_functions,
        list_select(steps, long) AS logit_long,
        list_transform(factors || keys, lambda i: if(len(programs[i]) = 1, names[slots[i]], '')) AS logit_text_names,
        list_transform(factors, lambda i: {'slot': slots[i], 'levels': variables[i].levels}) AS logit_factors,
        list_select(slots, keys) AS logit_key_slots,
        list_select(slots, list_filter(logit_standalone_positions(variables), lambda i: variables[i].role IN ('', 'offset') AND NOT variables[i].is_factor)) AS logit_number_slots,
        list_transform(list_filter(variables, lambda v: v.role IN ('', 'offset') AND NOT v.is_factor), lambda v: (v.role = 'offset')::DOUBLE) AS logit_is_offset,
        list_transform(plain, lambda t: coalesce(slots[terms[t][1]], len(names) + 1)) AS logit_plain_slots,
        list_transform(list_filter(logit_standalone_positions(terms), lambda t: NOT list_contains(plain, t)), lambda t: {
            't': t, 'strides': strides[t], 'slots': list_select(slots, list_filter(terms[t], lambda i: NOT variables[i].is_factor))
        }) AS logit_terms,
        CASE
            $q$, logit_standalone_join(list_transform(p['ends'], lambda ending: concat($q$WHEN list_contains(names, lower($q$, logit_standalone_text(p['name'] || ending), $q$))
                THEN error(concat('These rows already have a column ', $q$, logit_standalone_text(logit_standalone_text(p['name'] || ending)), $q$, '. Choose another with name.'))
            $q$)), ''), $q$ELSE len(names)
        END AS logit_width,
        variables[1].chosen AS logit_event,
        list_filter(variables[1].levels, lambda level: level <> variables[1].chosen)[1] AS logit_non_event,
        critical AS logit_critical, fitted.*, logit_buckets
    FROM logit_slots, (
        SELECT
            list(codes ORDER BY g) AS logit_all_codes,
            list(plain_columns ORDER BY g) AS logit_all_plain_columns,
            list(present ORDER BY g) AS logit_all_present,
            list(estimates ORDER BY g) AS logit_all_estimates,
            list(direction ORDER BY g) AS logit_all_direction,
            list(root ORDER BY g) AS logit_all_root,
        FROM logit_groups
    ) AS fitted, (
        -- A hash table of the groups. A join would not keep the rows in order.
        SELECT list(own ORDER BY bucket) AS logit_buckets FROM (SELECT g - 1 AS bucket FROM logit_groups)
        LEFT JOIN (SELECT bucket, {'keys': list(key ORDER BY g), 'groups': list(g ORDER BY g)} AS own FROM logit_groups GROUP BY bucket) USING (bucket)
    )
),
-- From here on the source's columns are in scope, and one named state would capture state.stack. A gap is NaN.
logit_read AS (
    SELECT
        logit_row.*, logit_model.*,
        list_value(UNPACK(coalesce(if(logit_standalone_is_numeric(typeof(COLUMNS(logit_row.*))), TRY_CAST(COLUMNS(logit_row.*) AS DOUBLE), NULL), 'nan')), 1e0) AS logit_numbers,
        list_value(UNPACK(if(list_contains(logit_text_names, lower(alias(COLUMNS(logit_row.*)))), logit_standalone_level(COLUMNS(logit_row.*)), NULL))) AS logit_texts
    FROM logit_source AS logit_row, logit_model
),
-- DuckDB prepares a lambda afresh for each batch, even with nothing to do, and a macro copies its arguments. So these stay small.
logit_computed AS (
    SELECT *, if(len(logit_short) + len(logit_long) = 0, logit_numbers, list_concat(
        logit_numbers,
        list_transform(logit_short, lambda own: {'x': coalesce(own['x_number'], nullif(logit_numbers[own['x']], 'nan')), 'y': coalesce(own['y_number'], nullif(logit_numbers[own['y']], 'nan'))})
            .list_transform(lambda own, k: logit_standalone_operate(logit_operations[k], own['x'], own['y']))
            .list_transform(lambda own, k: coalesce(logit_standalone_apply(logit_functions[k], own), 'nan')),
        if(len(logit_long) = 0, NULL, list_transform(logit_long, lambda program: coalesce(list_reduce(program, lambda state, next: {'operation': '', 'number': 0e0, 'stack': CASE
            WHEN next['operation'] = '$' THEN [nullif(logit_numbers[next['number']::BIGINT], 'nan')] || state['stack']
            WHEN next['operation'] = '#' THEN [next['number']] || state['stack']
            WHEN next['operation'] IN ('+', '-', '*', '/', '^') THEN [logit_standalone_operate(next['operation'], state['stack'][2], state['stack'][1])] || state['stack'][3:]
            ELSE [logit_standalone_apply(next['operation'], state['stack'][1])] || state['stack'][2:]
        END}, {'operation': '', 'number': 0e0, 'stack': []::DOUBLE[]}).stack[1], 'nan')))
    )) AS logit_values
    FROM logit_read
),
logit_levelled AS (
    SELECT
        *, CAST(list_select(logit_texts, logit_key_slots) AS VARCHAR) AS logit_key,
        list_transform(logit_factors, lambda own: coalesce(list_position(
            own['levels'], if(own['slot'] <= logit_width, logit_texts[own['slot']], logit_standalone_level(logit_values[own['slot']]))
        ) - 1e0, 'nan')) AS logit_levels
    FROM logit_computed
),
logit_bucketed AS (SELECT *, logit_buckets[(hash(logit_key) % len(logit_buckets)::UBIGINT)::BIGINT + 1] AS logit_bucket FROM logit_levelled),
logit_grouped AS (
    SELECT *, if(len(logit_key_slots) = 0, nullif(len(logit_buckets), 0), logit_bucket['groups'][list_position(logit_bucket['keys'], logit_key)]) AS logit_group
    FROM logit_bucketed
),
logit_chosen AS (
    SELECT *, logit_all_codes[logit_group] AS logit_codes, logit_all_plain_columns[logit_group] AS logit_plain_columns, logit_all_present[logit_group] AS logit_present, logit_all_estimates[logit_group] AS logit_estimates, logit_all_direction[logit_group] AS logit_direction, logit_all_root[logit_group] AS logit_root, 
    FROM logit_grouped
),
-- The row of the design, as columns and their values. At a reference level, a term takes the 0 after the last column.
logit_placed AS (
    SELECT
        *,
        logit_plain_columns || list_transform(logit_terms, lambda own:
            coalesce(list_position(logit_codes, own['t'] + list_dot_product(own['strides'], logit_levels)), len(logit_codes) + 1)
        ) AS logit_columns,
        list_select(logit_values, logit_plain_slots) || list_transform(logit_terms, lambda own: CASE len(own['slots'])
            WHEN 0 THEN 1e0 WHEN 1 THEN logit_values[own['slots'][1]] ELSE list_product(list_select(logit_values, own['slots']))
        END) AS logit_design,
        -- Any number that is not finite spoils this sum, even if it is not an offset.
        list_dot_product(list_select(logit_values, logit_number_slots), logit_is_offset) AS logit_offset
    FROM logit_chosen
),
-- A row has no score if it has a gap, a level or group that the fit lacks, or if separation leaves its log-odds without a limit.
logit_scored AS (
    SELECT *, CASE
        WHEN NOT isfinite(logit_offset + list_dot_product(logit_levels, logit_levels)) THEN NULL
        WHEN len(logit_key_slots) > 0 AND NOT list_has_all(logit_present, list_transform(logit_levels, lambda level, i: i + len(logit_factors) * level)) THEN NULL
        WHEN abs(list_dot_product(list_select(logit_direction, logit_columns), logit_design)) < 0.0001
        THEN list_dot_product(list_select(logit_estimates, logit_columns), logit_design) + logit_offset
    END AS logit_eta, $q$, CASE WHEN len(p['ends']) = 1 THEN concat($q$0$q$) END, $q$$q$, CASE WHEN len(p['ends']) > 1 THEN concat($q$logit_critical * sqrt(list_sum(
        list_transform(logit_root, lambda vector: list_dot_product(list_select(vector, logit_columns), logit_design) ^ 2)
    ))$q$) END, $q$ AS logit_half_width
    FROM logit_placed
)
SELECT
    * EXCLUDE (
        logit_all_codes, logit_codes,
        logit_all_plain_columns, logit_plain_columns,
        logit_all_present, logit_present,
        logit_all_estimates, logit_estimates,
        logit_all_direction, logit_direction,
        logit_all_root, logit_root,
        logit_short, logit_operations, logit_functions, logit_long,
        logit_text_names, logit_factors, logit_key_slots, logit_number_slots, logit_is_offset, logit_plain_slots, logit_terms,
        logit_width, logit_event, logit_non_event, logit_critical, logit_buckets, logit_numbers, logit_texts, logit_values, logit_key,
        logit_levels, logit_bucket, logit_group, logit_columns, logit_design, logit_offset, logit_eta, logit_half_width
    ),
    $q$, CASE WHEN p['kind'] = 'class' THEN concat($q$CASE logit_standalone_probability(logit_eta) > CAST($q$, logit_standalone_text(p['threshold']), $q$ AS DOUBLE) WHEN true THEN logit_event WHEN false THEN logit_non_event END AS $q$, logit_standalone_name(p['name']), $q$
    $q$) END, $q$$q$, CASE WHEN p['kind'] <> 'class' THEN concat($q$$q$, logit_standalone_join(list_transform(logit_standalone_positions(p['ends']), lambda k: concat($q$$q$, if(p['kind'] = 'probability', 'logit_standalone_probability(', '('), $q$logit_eta$q$, ['', ' - logit_half_width', ' + logit_half_width'][k], $q$) AS $q$, logit_standalone_name(p['name'] || p['ends'][k]), $q$,
    $q$)), ''), $q$$q$) END, $q$
FROM logit_scored
$q$))[1];

-- Without a formula, the source is a stored model.
CREATE OR REPLACE MACRO logit_standalone_query(source, arguments, result) AS list_transform(
    [logit_standalone_arguments(arguments, ['formula', 'model', 'event', 'reference', 'subset', 'weights', 'trials', 'group_by', 'conf_level'])],
    lambda options: CASE
        WHEN contains(source, '~') AND NOT contains(options ->> 'formula', '~')
            THEN error('The source comes first, and then the formula, as in logit(''students'', ''passed ~ hours'').')
        WHEN json_exists(options, 'formula') THEN 'FROM query(logit_standalone_fit_query(' || logit_standalone_text(logit_standalone_source(source))
            || ', logit_standalone_plan(' || logit_standalone_text(options::VARCHAR) || '::JSON), ' || logit_standalone_text(result) || '))'
        WHEN result = 'fit' OR len(list_filter(json_keys(options), lambda name: name <> 'group_by')) > 0
            THEN error('Give a formula after the source, as in logit(''students'', ''passed ~ hours'').')
        ELSE logit_standalone_table_query(source, options, result)
    END
)[1];

CREATE OR REPLACE MACRO logit(
    source,
"formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL,
"weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL,
"penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL,
"strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL,
"threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL,
"null_values" := NULL
) AS TABLE FROM query(logit_standalone_query(source, {
'formula': "formula", 'model': "model", 'event': "event", 'reference': "reference", 'levels': "levels",
'subset': "subset", 'weights': "weights", 'sampling_weights': "sampling_weights", 'trials': "trials", 'group_by': "group_by",
'missing': "missing", 'min_level_rows': "min_level_rows", 'penalty': "penalty", 'strength': "strength", 'l1_ratio': "l1_ratio",
'firth': "firth", 'vcov': "vcov", 'cluster': "cluster", 'strata': "strata", 'matched': "matched",
'absorb': "absorb", 'ci': "ci", 'conf_level': "conf_level", 'pushdown': "pushdown", 'threads': "threads",
'tol': "tol", 'max_iter': "max_iter", 'encoding': "encoding", 'decimal': "decimal", 'sheet': "sheet",
'null_values': "null_values"
}, 'coefficients'));

CREATE OR REPLACE MACRO logit_statistics(
    source,
"formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL,
"weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL,
"penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL,
"strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL,
"threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL,
"null_values" := NULL
) AS TABLE FROM query(logit_standalone_query(source, {
'formula': "formula", 'model': "model", 'event': "event", 'reference': "reference", 'levels': "levels",
'subset': "subset", 'weights': "weights", 'sampling_weights': "sampling_weights", 'trials': "trials", 'group_by': "group_by",
'missing': "missing", 'min_level_rows': "min_level_rows", 'penalty': "penalty", 'strength': "strength", 'l1_ratio': "l1_ratio",
'firth': "firth", 'vcov': "vcov", 'cluster': "cluster", 'strata': "strata", 'matched': "matched",
'absorb': "absorb", 'ci': "ci", 'conf_level': "conf_level", 'pushdown': "pushdown", 'threads': "threads",
'tol': "tol", 'max_iter': "max_iter", 'encoding': "encoding", 'decimal': "decimal", 'sheet': "sheet",
'null_values': "null_values"
}, 'statistics'));

CREATE OR REPLACE MACRO logit_fit(
    source,
"formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL,
"weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL,
"penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL,
"strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL,
"threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL,
"null_values" := NULL
) AS TABLE FROM query(logit_standalone_query(source, {
'formula': "formula", 'model': "model", 'event': "event", 'reference': "reference", 'levels': "levels",
'subset': "subset", 'weights': "weights", 'sampling_weights': "sampling_weights", 'trials': "trials", 'group_by': "group_by",
'missing': "missing", 'min_level_rows': "min_level_rows", 'penalty': "penalty", 'strength': "strength", 'l1_ratio': "l1_ratio",
'firth': "firth", 'vcov': "vcov", 'cluster': "cluster", 'strata': "strata", 'matched': "matched",
'absorb': "absorb", 'ci': "ci", 'conf_level': "conf_level", 'pushdown': "pushdown", 'threads': "threads",
'tol': "tol", 'max_iter': "max_iter", 'encoding': "encoding", 'decimal': "decimal", 'sheet': "sheet",
'null_values': "null_values"
}, 'fit'));

CREATE OR REPLACE MACRO logit_predict(
    stored, source,
"kind" := NULL, "threshold" := NULL, "interval" := NULL, "outcome" := NULL, "name" := NULL, "reason" := NULL,
"separated" := NULL, "base" := NULL, "odds" := NULL, "double" := NULL, "encoding" := NULL, "decimal" := NULL,
"sheet" := NULL, "null_values" := NULL, "levels" := NULL
) AS TABLE FROM query(logit_standalone_predict_query(stored, source, logit_standalone_arguments({
'kind': "kind", 'threshold': "threshold", 'interval': "interval", 'outcome': "outcome", 'name': "name",
'reason': "reason", 'separated': "separated", 'base': "base", 'odds': "odds", 'double': "double",
'encoding': "encoding", 'decimal': "decimal", 'sheet': "sheet", 'null_values': "null_values", 'levels': "levels"
}, ['kind', 'threshold', 'interval', 'name'])));

-- The other functions need Python, and say so. DuckDB would run a macro that used no argument as it created it.
CREATE OR REPLACE MACRO logit_standalone_absent(name, argument) AS logit_standalone_refuse(concat(
    name, ' is not among the standalone macros: logit, logit_statistics, logit_fit and logit_predict.', left(CAST(argument AS VARCHAR), 0)
));
CREATE OR REPLACE MACRO logit_warnings("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_warnings', "source"));
CREATE OR REPLACE MACRO logit_term_tests("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "test" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_term_tests', "source"));
CREATE OR REPLACE MACRO logit_nonlinearity("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "test" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_nonlinearity', "source"));
CREATE OR REPLACE MACRO logit_compare("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "smaller" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_compare', "source"));
CREATE OR REPLACE MACRO logit_omnibus_tests("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_omnibus_tests', "source"));
CREATE OR REPLACE MACRO logit_covariance("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_covariance', "source"));
CREATE OR REPLACE MACRO logit_contrast("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "terms" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_contrast', "source"));
CREATE OR REPLACE MACRO logit_pairwise("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "variable" := NULL, "at" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_pairwise', "source"));
CREATE OR REPLACE MACRO logit_joint_test("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "terms" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_joint_test', "source"));
CREATE OR REPLACE MACRO logit_marginal_effects("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "at" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_marginal_effects', "source"));
CREATE OR REPLACE MACRO logit_adjusted_probabilities("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "at" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_adjusted_probabilities', "source"));
CREATE OR REPLACE MACRO logit_risk_contrasts("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "at" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_risk_contrasts', "source"));
CREATE OR REPLACE MACRO logit_odds_ratios("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "variable" := NULL, "per" := NULL, "at" := NULL, "against" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_odds_ratios', "source"));
CREATE OR REPLACE MACRO logit_odds_ratio_curve("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "variable" := NULL, "against" := NULL, "at" := NULL, "points" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_odds_ratio_curve', "source"));
CREATE OR REPLACE MACRO logit_learned("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_learned', "source"));
CREATE OR REPLACE MACRO logit_effective_level("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "variable" := NULL, "probability" := NULL, "at" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_effective_level', "source"));
CREATE OR REPLACE MACRO logit_performance("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "by" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_performance', "source"));
CREATE OR REPLACE MACRO logit_lift("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "bins" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_lift', "source"));
CREATE OR REPLACE MACRO logit_decision_curve("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "thresholds" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_decision_curve', "source"));
CREATE OR REPLACE MACRO logit_compare_auc("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "other" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_compare_auc', "source"));
CREATE OR REPLACE MACRO logit_hosmer_lemeshow("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "bins" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_hosmer_lemeshow', "source"));
CREATE OR REPLACE MACRO logit_calibration("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "bins" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_calibration', "source"));
CREATE OR REPLACE MACRO logit_roc("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "points" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_roc', "source"));
CREATE OR REPLACE MACRO logit_classification("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "threshold" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_classification', "source"));
CREATE OR REPLACE MACRO logit_best_threshold("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "false_positive_cost" := NULL, "false_negative_cost" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_best_threshold', "source"));
CREATE OR REPLACE MACRO logit_cross_validation("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "folds" := NULL, "time" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_cross_validation', "source"));
CREATE OR REPLACE MACRO logit_penalty_path("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_penalty_path', "source"));
CREATE OR REPLACE MACRO logit_variance_components("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_variance_components', "source"));
CREATE OR REPLACE MACRO logit_level_effects("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_level_effects', "source"));
CREATE OR REPLACE MACRO logit_collinearity("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_collinearity', "source"));
CREATE OR REPLACE MACRO logit_correlations("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_correlations', "source"));
CREATE OR REPLACE MACRO logit_outliers("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_outliers', "source"));
CREATE OR REPLACE MACRO logit_linearity("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_linearity', "source"));
CREATE OR REPLACE MACRO logit_proportional_odds("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_proportional_odds', "source"));
CREATE OR REPLACE MACRO logit_sample_size("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_sample_size', "source"));
CREATE OR REPLACE MACRO logit_stability("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_stability', "source"));
CREATE OR REPLACE MACRO logit_stability_bins("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_stability_bins', "source"));
CREATE OR REPLACE MACRO logit_scorecard("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "base" := NULL, "odds" := NULL, "double" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_scorecard', "source"));
CREATE OR REPLACE MACRO logit_publication_table("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL, "labels" := NULL, "units" := NULL, "per" := NULL, "test" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_publication_table', "source"));
CREATE OR REPLACE MACRO logit_interpret("source" := NULL, "formula" := NULL, "model" := NULL, "event" := NULL, "reference" := NULL, "levels" := NULL, "subset" := NULL, "weights" := NULL, "sampling_weights" := NULL, "trials" := NULL, "group_by" := NULL, "missing" := NULL, "min_level_rows" := NULL, "penalty" := NULL, "strength" := NULL, "l1_ratio" := NULL, "firth" := NULL, "vcov" := NULL, "cluster" := NULL, "strata" := NULL, "matched" := NULL, "absorb" := NULL, "ci" := NULL, "conf_level" := NULL, "pushdown" := NULL, "threads" := NULL, "tol" := NULL, "max_iter" := NULL, "encoding" := NULL, "decimal" := NULL, "sheet" := NULL, "null_values" := NULL, "stored" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_interpret', "source"));
CREATE OR REPLACE MACRO logit_to_sql("stored" := NULL, "dialect" := NULL, "kind" := NULL, "threshold" := NULL, "interval" := NULL, "outcome" := NULL, "name" := NULL, "reason" := NULL, "separated" := NULL, "base" := NULL, "odds" := NULL, "double" := NULL, "column" := NULL, "levels_table" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_to_sql', "stored"));
CREATE OR REPLACE MACRO logit_help("name" := NULL)
    AS TABLE FROM query(logit_standalone_absent('logit_help', "name"));
