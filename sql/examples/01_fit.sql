-- Fit and check a model. Run from the repository's root:  logit-sql sql sql/examples/01_fit.sql
CREATE TEMP TABLE students AS FROM 'examples/students.csv';

SELECT term, odds_ratio, odds_ratio_low, odds_ratio_high, p_value
FROM logit('students', 'result ~ hours + attendance + gender', event := 'Passed', reference := {'gender': 'Male'});

SELECT n, n_events, lr_p_value, accuracy, baseline_accuracy
FROM logit_statistics('students', 'result ~ hours + attendance + gender', event := 'Passed');

-- The source can be a CTE, and each check has a function.
WITH regulars AS (FROM students WHERE attendance >= 70)
SELECT term, estimate, std_error
FROM logit_marginal_effects('regulars', 'result ~ hours + gender', event := 'Passed');
