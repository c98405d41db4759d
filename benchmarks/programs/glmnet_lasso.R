# glmnet's cross-validated lasso. penalised_peers.py gives the protocol.
suppressMessages({
  library(glmnet)
  library(jsonlite)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
task <- fromJSON(file.path(folder, "task.json"))
n <- task$n_rows
width <- 1 + task$n_numeric + length(task$n_levels)
columns <- matrix(readBin(file.path(folder, "columns"), "double", n * width), n)
dummies <- lapply(seq_along(task$n_levels), function(j) {
  sparseMatrix(seq_len(n), columns[, 1 + task$n_numeric + j] + 1, x = 1, dims = c(n, task$n_levels[j]))
})
x <- do.call(cbind, c(Matrix(columns[, 1 + seq_len(task$n_numeric)], sparse = TRUE), dummies))

parallel <- requireNamespace("doMC", quietly = TRUE)
if (parallel) doMC::registerDoMC(task$threads)
set.seed(0)
seconds <- system.time(
  path <- cv.glmnet(
    x, columns[, 1],
    family = "binomial", lambda = task$strengths, nfolds = 5, standardize = FALSE, parallel = parallel
  )
)[["elapsed"]]

answer <- list(
  seconds = seconds,
  slopes = as.numeric(path$glmnet.fit$beta[, task$chosen + 1]),
  log_loss = min(path$cvm) / 2,
  note = if (parallel) "" else ", one core without doMC"
)
write_json(answer, file.path(folder, "answer.json"), auto_unbox = TRUE, digits = NA)
