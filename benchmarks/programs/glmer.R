# lme4's random intercept, by its default of Laplace's approximation. random_intercept.py gives the protocol.
suppressMessages({
  library(lme4)
  library(jsonlite)
})
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
formula <- reformulate(c(names(rows)[-(1:2)], "(1 | site)"), "y")
seconds <- system.time(errors <- vcov(fit <- glmer(formula, rows, binomial)))[["elapsed"]]
cat(toJSON(list(seconds = seconds, slopes = unname(fixef(fit)[-1])), auto_unbox = TRUE, digits = NA))
