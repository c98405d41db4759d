COPY churn_coefficients FROM 'tests/stored/job_v2/churn_coefficients.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_gates FROM 'tests/stored/job_v2/churn_gates.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_model FROM 'tests/stored/job_v2/churn_model.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_promotions FROM 'tests/stored/job_v2/churn_promotions.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_runs FROM 'tests/stored/job_v2/churn_runs.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_scores FROM 'tests/stored/job_v2/churn_scores.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_statistics FROM 'tests/stored/job_v2/churn_statistics.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
COPY churn_warnings FROM 'tests/stored/job_v2/churn_warnings.csv' (FORMAT 'csv', allow_quoted_nulls false, quote '"', delimiter ',', header 1);
