name: students
version: "1.0"
profile: students
flags:
  send_anonymous_usage_stats: false
models:
  students:
    +materialized: table
