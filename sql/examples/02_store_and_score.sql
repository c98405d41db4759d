-- Store a model in a table, read it without a refit, and score new rows.
CREATE TEMP TABLE students AS FROM 'examples/students.csv';
CREATE TEMP TABLE earlier AS FROM students WHERE student <= 300;
CREATE TEMP TABLE later AS FROM students WHERE student > 300;

CREATE TABLE models AS FROM logit_fit('earlier', 'result ~ hours + attendance + gender', event := 'Passed');

SELECT term, odds_ratio FROM logit('models');

SELECT student, probability, probability_low, probability_high
FROM logit_predict('models', 'later', interval := true)
ORDER BY probability DESC
LIMIT 3;

SELECT auc, accuracy, baseline_accuracy FROM logit_classification('later', stored := 'models');
