# Appends the log-likelihoods of glmmTMB and lme4 to peers.csv, for the models that it lacks.
suppressMessages({library(glmmTMB); library(lme4)})
folder <- commandArgs(TRUE)[1]
out <- file.path(folder, "peers.csv")
rows <- read.csv(file.path(folder, "rows.csv"))
rows <- split(rows, rows$seed)
models <- read.csv(file.path(folder, "models.csv"))
done <- if (file.exists(out)) read.csv(out, header = FALSE)[[1]] else integer()
families <- list(gaussian = gaussian(), binomial = binomial(), poisson = poisson(),
                 negative_binomial = nbinom2(), gamma = Gamma("log"), beta = beta_family())
quietly <- function(value) tryCatch(suppressMessages(suppressWarnings(value)), error = function(e) NA)

for (k in which(!models$seed %in% done)) {
  m <- models[k, ]
  data <- transform(rows[[as.character(m$seed)]], g = factor(g), h = factor(h))
  formula <- as.formula(m$formula)
  reml <- m$reml == "True"
  tmb <- quietly(-glmmTMB(formula, data, families[[m$family]], REML = reml, se = FALSE)$fit$objective)
  # Outside these families, lme4 does not maximise Laplace's approximation to the likelihood.
  lme <- quietly(switch(m$family,
    gaussian = logLik(lmer(formula, data, REML = reml, control = lmerControl(calc.derivs = FALSE))),
    binomial = , poisson = logLik(glmer(formula, data, families[[m$family]],
      control = glmerControl(tolPwrss = 1e-12, calc.derivs = FALSE))),
    NA))
  cat(sprintf("%d,%.10g,%.10g\n", m$seed, tmb, lme), file = out, append = TRUE)
}
