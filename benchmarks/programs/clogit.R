# survival's exact conditional logit. matched.py gives the protocol.
suppressMessages({
  library(survival)
  library(jsonlite)
})
arguments <- commandArgs(trailingOnly = TRUE)
names <- c("y", "set", arguments[-(1:2)])
rows <- as.data.frame(matrix(readBin(arguments[1], "double", as.numeric(arguments[2])), ncol = length(names)))
colnames(rows) <- names
formula <- reformulate(c(names[-(1:2)], "strata(set)"), "y")
seconds <- system.time(fit <- clogit(formula, rows, method = "exact"))[["elapsed"]]
cat(toJSON(list(seconds = seconds, slopes = unname(coef(fit))), auto_unbox = TRUE, digits = NA))
