-- A scalar function for each of Python's conversions.
CREATE OR REPLACE TEMP MACRO logit_$name($parameters) AS $convert('$name', [$parameters]::DOUBLE[]);
