# mgcv's fits of simulated data, for tests/smoothing: Rscript additive.R > additive.json

suppressMessages(library(mgcv))
set.seed(7)
rows <- 240
data <- data.frame(
  x = round(runif(rows), 3), z = round(rgamma(rows, 2), 3), v = round(rnorm(rows), 3),
  g = factor(sprintf("g%02d", sample(15, rows, TRUE))), w = round(runif(rows, 0.5, 2), 2)
)
eta <- with(data, sin(6 * x) + 0.2 * z + rnorm(15, 0, 0.5)[g] + v * rnorm(15, 0, 0.3)[g])
data$normal <- round(rnorm(rows, eta, 0.7), 3)
data$count <- rnbinom(rows, 3, mu = exp(eta))
data$binary <- rbinom(rows, 1, plogis(1.5 * eta - 0.5))
data$amount <- signif(rgamma(rows, 3, 3 / exp(eta)), 4)

terms <- list(
  "s(x) + s(z)" = 's(x, bs="cr") + s(z, bs="cr")',
  "te(x, z) + s(x, by=v)" = 'te(x, z) + s(x, by=v, bs="cr")',
  "s(x) + z + (v||g)" = 's(x, bs="cr") + z + s(g, bs="re") + s(v, g, bs="re")',
  "s(x) | g" = 's(x, bs="cr") + g'
)
models <- list(
  list("normal", "gaussian", "identity", gaussian(), "w"),
  list("count", "poisson", "log", poisson()),
  list("count", "quasipoisson", "log", quasipoisson()),
  list("count", "negative_binomial", "log", nb()),
  list("binary", "binomial", "cloglog", binomial("cloglog")),
  list("amount", "gamma", "log", Gamma("log"), "w")
)
control <- gam.control(scale.est = "pearson", newton = list(conv.tol = 1e-8), epsilon = 1e-10)
fits <- list()
for (model in models) for (ours in names(terms)) {
  weighted <- length(model) > 4
  formula <- as.formula(paste(model[[1]], "~", terms[[ours]]))
  family <- if (model[[2]] == "negative_binomial") nb() else model[[4]]
  fit <- gam(formula, family, data, if (weighted) w, method = "REML", control = control)
  band <- predict(fit, data[1:12, ], se.fit = TRUE)
  fits[[length(fits) + 1]] <- list(
    formula = paste(model[[1]], "~", ours), family = model[[2]], link = model[[3]],
    weights = if (weighted) "w" else NA, link_fit = as.vector(band$fit),
    link_se = as.vector(band$se.fit), edf = sum(fit$edf), df = summary(fit)$s.table[1, 2]
  )
}
cat(jsonlite::toJSON(list(data = as.list(data), fits = fits), digits = 8, auto_unbox = TRUE), "\n")
