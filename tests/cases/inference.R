# Rscript inference.R > inference.json
suppressMessages({library(sandwich); library(car); library(emmeans); library(marginaleffects)
  library(brglm2); library(glmnet); library(MASS); library(splines)})
set.seed(1)
n <- 120
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 9), 2), b = rbinom(n, 1, 0.4),
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE), w = sample(3, n, TRUE),
  years = sample(4, n, TRUE), firm = sample(12, n, TRUE), year = sample(9, n, TRUE), t = sample(n))
eta <- with(d, 0.4 * x + 0.3 * log(z) + 0.4 * (g == "b") + rnorm(12, 0, 0.5)[firm] + rnorm(9, 0, 0.5)[year])
d <- transform(d, count = rnbinom(n, 3, mu = years * exp(eta)), event = rbinom(n, 1, plogis(eta - 0.5)),
  amount = round(rgamma(n, 3, 3 / exp(eta)), 3), share = round(plogis(eta + rnorm(n) - 1), 3),
  class = cut(eta + rlogis(n), c(-Inf, 0, 1.5, Inf), c("k", "l", "m")))
tight <- glm.control(1e-14, 200)
se <- function(v) sqrt(diag(v))
frame <- function(x, ...) unname(as.matrix(as.data.frame(x)[c(...)]))
slopes_of <- function(...) avg_slopes(..., eps = 1e-3, numderiv = list("fdcenter", eps = 1e-4))

classic <- function(m) {
  if (is.null(m$theta)) m <- update(m, start = coef(m))
  test <- if (m$family$family %in% c("gaussian", "Gamma")) "F" else "Chisq"
  means <- emmeans(m, "g", data = d, at = list(years = 2), cov.keep = character(0), df = if (test == "F") df.residual(m) else Inf)
  pairs_of <- function(grid, adjust) frame(summary(pairs(grid, adjust = adjust), infer = TRUE), 2, 3, 8, 5, 6)
  list(
    hc = sapply(paste0("HC", 0:3), function(type) se(vcovHC(m, type)), simplify = FALSE),
    cluster_hc1 = se(vcovCL(m, d$firm, "HC1")), two_way = se(vcovCL(m, d[c("firm", "year")], "HC0")),
    newey_west = se(NeweyWest(m, 3, d$t, prewhite = FALSE)),
    panel = se(vcovPL(m, d$firm, d$year, lag = 2, adjust = FALSE)),
    wald_anova = frame(Anova(m, test.statistic = "Wald", vcov. = vcovHC(m)), 1, 2),
    test = unlist(tail(linearHypothesis(m, c("gb = gc", "2 * b = 0.5"), test = test), 1)[3:4]),
    means = frame(summary(means, type = "response"), 2, 3, 5, 6),
    link_pairs = sapply(c("tukey", "holm", "bonferroni"), pairs_of, grid = means, simplify = FALSE),
    response_pairs = pairs_of(regrid(means), "tukey"),
    effects = frame(slopes_of(m, variables = c("b", "g", "x", "z")), "estimate", "std.error"))
}
poisson_fit <- glm(count ~ b + g + h + ns(x, 2) + log(z) + g:log(z) + offset(log(years)), poisson, d, control = tight)
out <- list(data = as.list(d), classic = list(
  poisson = classic(poisson_fit),
  probit = classic(glm(event ~ b + g + h + ns(x, 2) + log(z) + g:log(z), binomial("probit"), d, control = tight)),
  gamma = classic(glm(amount ~ b + g + h + ns(x, 2) + log(z) + g:log(z), Gamma("log"), d, weights = w, control = tight))))

out$two_way <- se(vcovCL(glm(count ~ x + z, poisson, d, control = tight), d[c("firm", "year")]))
beta <- betareg::betareg(share ~ x + g | z, d)
zip <- pscl::zeroinfl(count ~ x + g | z, d, reltol = 1e-15)
ordinal <- ordinal::clm(class ~ x + g, data = d, gradTol = 1e-10)
softmax <- nnet::multinom(class ~ x + g, d, reltol = 1e-15, trace = FALSE)
out$extended <- list(beta = se(vcovCL(beta, d$firm, "HC0")), zip = se(vcovCL(zip, d$firm, "HC0")),
  zip_effects = frame(slopes_of(zip), "estimate", "std.error"),
  ordinal_profile = unname(confint(profile(ordinal, nsteps = 30))),
  softmax_anova = frame(Anova(softmax), 1, 2, 3),
  softmax_effects = frame(slopes_of(softmax, variables = "x"), "estimate", "std.error"))

small <- glm(count ~ x, poisson, d, control = tight)
large <- glm.nb(count ~ x + g, d, control = tight)
gamma <- glm(amount ~ x * g, Gamma("log"), d, control = tight)
out$nested <- list(mixture = 2 * c(logLik(large) - logLik(small)),
  f = unlist(anova(update(gamma, . ~ x), gamma, test = "F")[2, c(5, 3, 6)]))

jeffreys <- function(...) glm(..., data = d, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 500)
out$firth <- list(probit = coef(jeffreys(I(x > 0) ~ x + g, binomial("probit"))),
  poisson = coef(jeffreys(I(count * (g != "c")) ~ x + g + offset(log(years)), poisson)),
  multinomial = c(t(coef(brmultinom(class ~ x + g, d, type = "AS_mean", epsilon = 1e-12)))))

x <- model.matrix(~ x + z + b + g + h, d)[, -1]
net <- function(...) as.numeric(coef(glmnet(x, ..., weights = d$w, thresh = 1e-20, maxit = 1e7)))
out$net <- list(poisson = net(d$count, "poisson", offset = log(d$years), lambda = 0.3, alpha = 0.5),
  binomial = net(d$event, "binomial", lambda = 0.04), gaussian = net(d$amount, lambda = 0.15))
cat(jsonlite::toJSON(out, digits = I(12), auto_unbox = TRUE), "\n")
