# Compute every value of the reference fits again, from the cases' arguments and data alone, and
# compare it with the stored one: Rscript fits.R FOLDER, where export.py has filled the folder.
invisible(Sys.setlocale("LC_COLLATE", "C")) # levels are in code-point order
library(splines)
C <- function(x) factor(x)
np.sqrt <- sqrt
`%or%` <- function(x, otherwise) if (is.null(x)) otherwise else x

# The rows that a case uses, with its formula, weights (w), trials and offset (o).
prepared <- function(case) {
  a <- case$args
  path <- file.path(commandArgs(TRUE)[1], paste0(case$id, ".csv"))
  d <- read.csv(path, check.names = FALSE, na.strings = "", stringsAsFactors = TRUE)
  f <- as.formula(a$formula, globalenv())
  d <- droplevels(d[complete.cases(d[all.vars(f)]), ])
  column <- function(text, otherwise) rep_len(eval(str2lang(text %or% otherwise), d), nrow(d))
  d$trials <- column(a$trials, "1")
  d$w <- column(a$weights, "1") * d$trials
  d$o <- column(a$offset, "0")
  if (!is.null(a$trials)) d[[all.vars(f)[1]]] <- d[[all.vars(f)[1]]] / d$trials
  list(a = a, f = f, d = d[d$w > 0, ], rows = unlist(case$expect$rows) + 1)
}

root <- function(f, around) uniroot(f, around, extendInt = "yes", tol = 1e-13)$root
peak <- function(f, around) root(function(x) numDeriv::grad(f, x), around)

# R's glm stops on the deviance, so further steps are taken until the coefficients stand still.
settled <- function(f, d, family) {
  m <- suppressWarnings(glm(f, family, d, weights = w, offset = o))
  x <- model.matrix(m)[, !is.na(coef(m)), drop = FALSE]
  for (i in 1:60) {
    m <- suppressWarnings(glm.fit(x, m$y, d$w, etastart = m$linear.predictors, offset = d$o, family = family))
  }
  d$eta <- m$linear.predictors
  suppressWarnings(do.call(glm, list(f, family, d, quote(w), etastart = quote(eta), offset = quote(o))))
}

r_family <- function(a, theta = NULL) {
  link <- sub("inverse_squared", "1/mu^2", a$link)
  switch(a$family,
    gamma = Gamma(link), inverse_gaussian = inverse.gaussian(link),
    negative_binomial = MASS::negative.binomial(theta),
    tweedie = statmod::tweedie(a$family_args$power, 0), do.call(a$family, list(link))
  )
}

# A Poisson number of gamma amounts.
dtweedie <- function(y, mu, phi, p, n = 1:100) {
  rate <- mu^(2 - p) / (phi * (2 - p))
  if (y == 0) return(exp(-rate))
  sum(dpois(n, rate) * dgamma(y, n * (2 - p) / (p - 1), scale = phi * (p - 1) * mu^(p - 1)))
}

one_predictor <- function(case, wanted) with(prepared(case), {
  theta <- a$family_args$theta
  free_theta <- a$family == "negative_binomial" && is.null(theta)
  if (free_theta) {
    theta <- root(function(theta) with(settled(f, d, r_family(a, theta)), {
      mu <- fitted.values
      sum(digamma(y + theta) - digamma(theta) - log1p(mu / theta) + (mu - y) / (mu + theta))
    }), c(1, 3))
  }
  m <- settled(f, d, family <- r_family(a, theta))
  y <- m$y; mu <- fitted(m); w <- d$w; x <- model.matrix(m)
  free_phi <- !a$family %in% c("binomial", "poisson", "negative_binomial")
  phi <- if (free_phi) sum(resid(m, "pearson")^2) / m$df.residual else 1
  at <- function(phi) sum(switch(a$family,
    gaussian = dnorm(y, mu, sqrt(phi / w), TRUE), gamma = dgamma(y, w / phi, w / phi / mu, log = TRUE),
    inverse_gaussian = statmod::dinvgauss(y, mu, dispersion = phi / w, log = TRUE),
    tweedie = log(mapply(dtweedie, y, mu, phi, a$family_args$power)),
    binomial = w / d$trials * dbinom(round(y * d$trials), d$trials, mu, TRUE),
    poisson = w * dpois(y, mu, TRUE), negative_binomial = dnbinom(y, theta, mu = mu, log = TRUE)
  ))
  loglik <- function() optimize(function(s) at(phi * exp(s)), c(-3, 3), maximum = TRUE, tol = 1e-9)$objective
  least <- function(columns, offset = d$o) {
    start <- list(etastart = m$linear.predictors, offset = offset, family = family, control = list(epsilon = 1e-14, maxit = 200))
    suppressWarnings(do.call(glm.fit, c(list(columns, y, w), start)))$deviance
  }
  residual <- function(kind) switch(kind,
    standardized = resid(m) / sqrt(phi * (1 - hatvalues(m))), studentized = rstudent(m),
    anscombe = sqrt(w) / family$variance(mu)^(1 / 6) * mapply(function(from, to) {
      integrate(function(t) family$variance(t)^(-1 / 3), from, to, rel.tol = 1e-10)$value
    }, mu, y),
    resid(m, kind)
  )
  se <- sqrt(diag(vcov(m, dispersion = phi)))
  function(key) switch(key,
    coef = coef(m), se = se, nobs = nrow(d), df_resid = m$df.residual, theta = theta,
    deviance = deviance(m), dispersion = phi, rows = rows - 1, fitted = mu[rows],
    null_deviance = if (attr(terms(f), "intercept")) least(x[, 1, drop = FALSE]) else m$null.deviance,
    loglik = loglik(), aic = 2 * (m$rank + free_phi + free_theta - loglik()),
    resid = lapply(names(wanted$resid), function(kind) residual(kind)[rows]),
    leverage = hatvalues(m)[rows], cooks_distance = cooks.distance(m, dispersion = phi)[rows],
    predict_link_se = predict(m, se.fit = TRUE, dispersion = phi)$se.fit[rows],
    se_robust = lapply(names(wanted$se_robust), function(kind) sqrt(diag(sandwich::vcovHC(m, kind)))),
    se_cluster = sqrt(diag(sandwich::vcovCL(m, d[[wanted$se_cluster$column]], type = "HC0"))),
    vif = as.matrix(car::vif(m))[, 1],
    anova_type2 = {
      table <- car::Anova(m, test.statistic = if (free_phi) "F" else "LR")
      t(table[labels(terms(f)), if (free_phi) c(3, 2, 4) else 1:3])
    },
    marginal_means = {
      m$call$offset <- NULL # these cases have none
      grid <- emmeans::emmeans(m, wanted$marginal_means$column, type = "response", data = d)
      t(summary(grid)[2:3])
    },
    confint_profile = lapply(seq_along(se), function(j) {
      bar <- deviance(m) + phi * qf(0.95, 1, if (free_phi) m$df.residual else Inf)
      rise <- function(b) least(x[, -j, drop = FALSE], d$o + b * x[, j]) - bar
      sapply(c(-1, 1), function(side) root(rise, sort(coef(m)[j] + side * se[j] * c(1.5, 2.5))))
    })
  )
})

transformed <- function(case, wanted) with(prepared(case), {
  m <- lm(f, d); y <- d[[all.vars(f)[1]]]; eta <- fitted(m)[rows]; e <- resid(m)
  logged <- f[[2]][[1]] == "log"
  back <- if (logged) exp else function(z) z^2
  loglik <- c(logLik(m)) - sum(log(if (logged) y else 2 * sqrt(y)))
  profile <- function(p) {
    (p - 1) * sum(log(y)) - length(y) / 2 * log(sum(qr.resid(m$qr, expm1(p * log(y)) / p)^2))
  }
  function(key) switch(key,
    coef = coef(m), se = sqrt(diag(vcov(m))), nobs = nrow(d), df_resid = m$df.residual,
    loglik = loglik, aic = 2 * (m$rank + 1 - loglik), rows = rows - 1, median = back(eta),
    smearing_factor = mean(exp(e)), mean_smearing = sapply(eta, function(z) mean(back(z + e))),
    mean_lognormal = exp(eta + sigma(m)^2 / 2), boxcox_lambda = peak(profile, c(-0.9, 1)),
    prediction_interval = t(back(predict(m, d[rows, ], interval = "prediction")[, 2:3]))
  )
})

# Iteratively reweighted least squares: on Firth's adjusted score, or by coordinate descent.
penalized <- function(case, wanted) with(prepared(case), {
  family <- r_family(a); x <- model.matrix(f, d); y <- model.response(model.frame(f, d))
  if (is.factor(y)) y <- as.integer(y) - 1
  b <- c(family$linkfun(mean(y)) - mean(d$o), numeric(ncol(x) - 1))
  strength <- nrow(d) * a$penalty$alpha * c(0, rep(1, ncol(x) - 1))
  for (i in 1:200) {
    mu <- family$linkinv(drop(x %*% b) + d$o); v <- d$w * family$variance(mu)
    information <- crossprod(x, v * x); score <- drop(crossprod(x, d$w * (y - mu)))
    if (is.null(a$penalty)) {
      b <- b + drop(solve(information, score + crossprod(x, hat(sqrt(v) * x, FALSE) * (0.5 - mu))))
      next
    }
    pull <- score + drop(information %*% b); l1 <- a$penalty$l1_ratio
    for (sweep in 1:200) for (j in seq_along(b)) {
      z <- pull[j] - sum(information[j, -j] * b[-j])
      b[j] <- sign(z) * max(abs(z) - l1 * strength[j], 0) / (information[j, j] + (1 - l1) * strength[j])
    }
  }
  function(key) switch(key,
    coef = b, se = sqrt(diag(solve(information))), nobs = nrow(d), rows = rows - 1, fitted = mu[rows],
    deviance = sum(family$dev.resids(y, mu, d$w)), loglik = sum(dbinom(round(y * d$w), d$w, mu, TRUE))
  )
})

# Each row's log density, mean and variance at the coefficients b, and a point to start from.
likelihood <- function(a, f, d) {
  x <- model.matrix(f[-2], d); k <- ncol(x)
  z <- model.matrix(as.formula(a$dispersion %or% a$zeros %or% "~ 1"), d)
  y <- if (a$family == "dirichlet") prop.table(as.matrix(d[all.vars(f[[2]])]), 1) else d[[all.vars(f)[1]]]
  if (a$family %in% c("multinomial", "ordinal")) {
    y <- as.integer(factor(y, unlist(a$family_args$levels) %or% sort(unique(y))))
    classes <- function(p) list(density = log(p[cbind(seq_along(y), y)]), mean = p)
  }
  link <- make.link(a$link %or% "log")
  if (a$family == "multinomial") return(list(start = numeric(k * (max(y) - 1)), at = function(b) {
    classes(prop.table(exp(cbind(0, x %*% matrix(b, k))), 1))
  }))
  if (a$family == "ordinal") return(list(start = c(numeric(k - 1), 2:max(y) - 3), at = function(b) {
    below <- link$linkinv(outer(-drop(x[, -1] %*% b[2:k - 1]), b[-(2:k - 1)], "+"))
    classes(cbind(below, 1) - cbind(0, below))
  }))
  if (a$family == "dirichlet") return(list(start = numeric(k * ncol(y)), at = function(b) {
    alpha <- exp(x %*% matrix(b, k))
    list(density = lgamma(rowSums(alpha)) + rowSums((alpha - 1) * log(y) - lgamma(alpha)), mean = prop.table(alpha, 1))
  }))
  has_theta <- endsWith(a$family, "negative_binomial")
  first <- lm.fit(x, link$linkfun(if (is.null(a$zeros)) y else y + 0.5) - d$o)$coefficients
  list(y = y, start = c(first, 1, numeric(ncol(z) - 1 + has_theta)), has_theta = has_theta, at = function(b) {
    mu <- link$linkinv(drop(x %*% b[1:k]) + d$o); s <- exp(drop(z %*% b[k + 1:ncol(z)])); df <- a$family_args$df
    if (is.null(a$zeros)) return(switch(a$family,
      beta = list(density = dbeta(y, mu * s, (1 - mu) * s, log = TRUE), mean = mu, variance = mu * (1 - mu) / (1 + s), s = s),
      gaussian = list(density = dnorm(y, mu, sqrt(s), TRUE), mean = mu, variance = s),
      student_t = list(density = dt((y - mu) / s, df, log = TRUE) - log(s), mean = mu, variance = s^2 * df / (df - 2))
    ))
    theta <- if (has_theta) exp(b[length(b)]) else Inf
    count <- function(y) dnbinom(y, theta, mu = mu)
    kept <- 1 / (1 + s) / if (startsWith(a$family, "hurdle")) 1 - count(0) else 1
    list(
      density = log(kept * count(y) + (y == 0) * (1 - kept)), mean = kept * mu,
      variance = kept * (mu + mu^2 * (1 + 1 / theta)) - (kept * mu)^2
    )
  }, expected = if (a$family == "beta") function(b, fit) with(fit, {
    slope <- link$mu.eta(link$linkfun(mean)) * x # the two shapes are the natural parameters
    of_a <- cbind(s * slope, mean * s * z); of_b <- cbind(-s * slope, (1 - mean) * s * z)
    crossprod(of_a, trigamma(mean * s) * of_a) + crossprod(of_b, trigamma((1 - mean) * s) * of_b) -
      crossprod(of_a + of_b, trigamma(s) * (of_a + of_b))
  }))
}

# A quasi-Newton search, and then Newton's method by numerical derivatives in coordinates of unit information.
several_predictors <- function(case, wanted) with(prepared(case), {
  model <- likelihood(a, f, d)
  loss <- function(b) -sum(d$w * suppressWarnings(model$at(b)$density))
  b <- nlminb(model$start, loss, control = list(iter.max = 2000, eval.max = 4000))$par
  scale <- solve(chol(optimHess(b, loss, control = list(ndeps = rep(1e-5, length(b))))))
  for (i in 1:3) {
    local <- function(u) loss(b + drop(scale %*% u))
    inverse <- solve(numDeriv::hessian(local, 0 * b, method.args = list(eps = 0.1)))
    b <- b - drop(scale %*% inverse %*% numDeriv::grad(local, 0 * b, method.args = list(eps = 0.1)))
  }
  fit <- model$at(b); shown <- seq_len(length(b) - isTRUE(model$has_theta))
  covariance <- if (is.null(model$expected)) scale %*% inverse %*% t(scale) else solve(model$expected(b, fit))
  function(key) switch(key,
    coef = b[shown], se = sqrt(diag(covariance))[shown], theta = exp(b[length(b)]), nobs = nrow(d),
    loglik = -loss(b), aic = 2 * (loss(b) + length(b)), rows = rows - 1, fitted = as.matrix(fit$mean)[rows, ],
    resid = lapply(names(wanted$resid), function(kind) {
      ((model$y - fit$mean) / if (kind == "pearson") sqrt(fit$variance) else 1)[rows]
    })
  )
})

# The stored numbers in their order, with null as NA and without the names of columns.
numbers <- function(x) if (is.list(x)) unlist(lapply(x, numbers)) else if (is.null(x)) NA else if (!is.character(x)) x

failed <- FALSE
for (name in c("classic", "extended", "transformed", "penalized")) {
  for (case in jsonlite::read_json(paste0(name, ".json"))) {
    method <- switch(name, transformed = transformed, penalized = penalized,
      if (is.null(case$expect$deviance)) several_predictors else one_predictor
    )
    value <- method(case, case$expect)
    gaps <- sapply(names(case$expect), function(key) {
      got <- c(unlist(value(key))); want <- numbers(case$expect[[key]])
      if (length(got) != length(want) || any(is.na(got) != is.na(want))) return(Inf)
      max(abs(got - want) / (abs(want) + 1e-4 * max(abs(want), na.rm = TRUE) + 1e-300), na.rm = TRUE)
    })
    cat(sprintf("%-48s %.0e in %s\n", case$id, max(gaps), names(which.max(gaps))))
    failed <- failed || max(gaps) > case$rtol
  }
}
quit(status = as.integer(failed))
