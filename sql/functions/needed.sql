-- The columns that Python needs. A misspelt name selects nothing here, so that Python can refuse it with a suggestion.
SELECT COLUMNS(lambda name: $wanted OR name = '$filler')
FROM (SELECT *, $filling AS $filler FROM $source WHERE (
$subset
))
