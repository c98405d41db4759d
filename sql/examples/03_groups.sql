-- One model for each group, joined to another table like any result.
CREATE TEMP TABLE students AS FROM 'examples/students.csv';

SELECT gender, n_students, odds_ratio AS odds_ratio_per_hour, status
FROM logit('students', 'result ~ hours', event := 'Passed', group_by := ['gender'])
JOIN (SELECT gender, count(*) AS n_students FROM students GROUP BY gender) USING (gender)
WHERE term = 'hours'
ORDER BY gender;
