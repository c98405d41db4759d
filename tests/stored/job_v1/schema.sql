CREATE TABLE churn_coefficients(run_id VARCHAR, run_time TIMESTAMP WITH TIME ZONE, accepted BOOLEAN, term VARCHAR, "variable" VARCHAR, "level" VARCHAR, estimate DOUBLE, std_error DOUBLE, statistic DOUBLE, p_value DOUBLE, conf_low DOUBLE, conf_high DOUBLE, odds_ratio DOUBLE, odds_ratio_low DOUBLE, odds_ratio_high DOUBLE, status VARCHAR, outcome VARCHAR);
CREATE TABLE churn_model(run_id VARCHAR, run_time TIMESTAMP WITH TIME ZONE, accepted BOOLEAN, formula VARCHAR, model VARCHAR);
CREATE TABLE churn_runs(run_id VARCHAR, run_time TIMESTAMP WITH TIME ZONE, accepted BOOLEAN, failures VARCHAR, format_version BIGINT);
CREATE TABLE churn_statistics(run_id VARCHAR, run_time TIMESTAMP WITH TIME ZONE, accepted BOOLEAN, model VARCHAR, "event" VARCHAR, n BIGINT, n_events BIGINT, n_dropped BIGINT, n_parameters BIGINT, log_likelihood DOUBLE, null_log_likelihood DOUBLE, lr_statistic DOUBLE, lr_df BIGINT, lr_p_value DOUBLE, aic DOUBLE, bic DOUBLE, r2_mcfadden DOUBLE, r2_cox_snell DOUBLE, r2_nagelkerke DOUBLE, accuracy DOUBLE, baseline_accuracy DOUBLE, converged BOOLEAN, iterations BIGINT, passes BIGINT, status VARCHAR);
CREATE TABLE churn_warnings(run_id VARCHAR, run_time TIMESTAMP WITH TIME ZONE, accepted BOOLEAN, code VARCHAR, term VARCHAR, message VARCHAR);
CREATE VIEW churn_current AS SELECT * FROM churn_model ORDER BY run_time DESC LIMIT 1;

