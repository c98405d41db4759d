# Called by benchmarks/absorbed.py with a file of doubles and a number of threads.
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
rows <- setNames(as.data.frame(matrix(values, ncol = 8)), c("y", paste0("x", 0:4), "f0", "f1"))
rows[c("f0", "f1")] <- lapply(rows[c("f0", "f1")], as.integer)
fixest::setFixest_nthreads(as.integer(arguments[2]))
seconds <- system.time(
  fit <- fixest::feglm(y ~ x0 + x1 + x2 + x3 + x4 | f0 + f1, rows, family = binomial(), vcov = "iid", notes = FALSE)
)[["elapsed"]]
cat(sprintf('{"seconds": %g, "slopes": [%s]}\n', seconds, paste(sprintf("%.12g", coef(fit)), collapse = ", ")))
