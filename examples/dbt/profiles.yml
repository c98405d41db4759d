students:
  target: local
  outputs:
    local:
      type: duckdb
      path: students.duckdb
      threads: 2
      plugins:
        - module: logit_sql.interfaces.dbt
