# One R package's fits, for runner.py: peers.R PACKAGE FORMULA FAMILY FILE COLUMNS FACTORS.
# FILE holds the columns as doubles. Each line of input is a number of fits. Its answer gives the
# seconds and CPU seconds of one fit, then the coefficients, then their standard errors.

arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
formula <- as.formula(arguments[2])
family <- arguments[3]
columns <- strsplit(arguments[5], ",")[[1]]
values <- readBin(arguments[4], "double", file.size(arguments[4]) / 8)
data <- as.data.frame(matrix(values, ncol = length(columns), dimnames = list(NULL, columns)))
for (name in strsplit(arguments[6], ",")[[1]]) data[[name]] <- factor(as.integer(data[[name]]))

additive <- function(fitter, ...) {
  cubic <- as.formula(gsub("k=10", 'k=10, bs="cr"', arguments[2]))
  fit <- fitter(cubic, get(family)(), data, ...)
  c(coef(fit)[seq_len(fit$nsdf)], sqrt(diag(fit$Vp))[seq_len(fit$nsdf)])
}

estimates <- switch(package,
  gam = function() additive(mgcv::gam, method = "REML"),
  bam = function() additive(mgcv::bam, discrete = TRUE, nthreads = parallel::detectCores()),
  lme4 = function() {
    fit <- if (family == "gaussian") {
      lme4::lmer(formula, data)
    } else {
      lme4::glmer(formula, data, family)
    }
    c(lme4::fixef(fit), sqrt(diag(as.matrix(vcov(fit)))))
  },
  glmmTMB = function() {
    fit <- glmmTMB::glmmTMB(formula, data, family, REML = family == "gaussian")
    c(glmmTMB::fixef(fit)$cond, sqrt(diag(vcov(fit)$cond)))
  },
  fixest = function() {
    fit <- fixest::fepois(formula, data, nthreads = 0, notes = FALSE)
    c(coef(fit), sqrt(diag(fit$cov.iid)))
  }
)

answer <- function(count) {
  loadNamespace(if (package %in% c("gam", "bam")) "mgcv" else package)
  if (count == 0) return("ready")
  start <- Sys.time()
  cpu_start <- proc.time()
  for (i in seq_len(count)) found <- estimates()
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  cpu_seconds <- sum((proc.time() - cpu_start)[c("user.self", "sys.self")])
  c("done", sprintf("%.17g", c(seconds / count, cpu_seconds / count, found)))
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- tryCatch(
    answer(as.integer(line)),
    error = function(error) c("fails:", gsub("\n", " ", conditionMessage(error)))
  )
  cat(words, "\n")
  flush(stdout())
}
