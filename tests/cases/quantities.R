# Makes quantities.json: Rscript quantities.R > quantities.json, in this folder.
suppressMessages({library(emmeans); library(marginaleffects); library(survey)})
options(marginaleffects_numDeriv = list(method = "Richardson"), marginaleffects_safe = FALSE)
d <- read.csv("survey.csv", stringsAsFactors = TRUE)
d <- d[!is.na(d$x) & d$w > 0, ]
d$north <- factor(ifelse(d$region == "n", "yes", "no"))
tight <- glm.control(1e-14, 100)
numbers <- function(found, columns) unname(as.list(as.data.frame(found)[columns]))
ordered <- function(found, ...) {
  found <- as.data.frame(found)
  numbers(found[do.call(order, unname(found[c(...)])), ], c("estimate", "std.error"))
}

out <- list()
fits <- list(
  event = glm(event ~ g * x + north, binomial, d, control = tight),
  count = glm(count ~ g * north + x + I(x^2), poisson, d, control = tight),
  cost = glm(cost ~ g * x + north, Gamma("log"), d, control = tight))
for (y in names(fits)) {
  fit <- fits[[y]]
  grid <- emmeans(fit, ~ g | x * north, at = list(x = c(-1, 0.5)))
  held <- rbind(transform(d, x = -1), transform(d, x = 0.5))
  logs <- function(...) avg_comparisons(fit, variables = "g", comparison = "lnratioavg", ...)
  out[[y]] <- list(
    means = numbers(summary(grid, type = "response"), 4:5),
    pairs = numbers(summary(pairs(regrid(grid))), c("estimate", "SE", "p.value")),
    along = numbers(summary(emmeans(fit, ~ x | g, at = list(x = c(-1, 0.5))), type = "response"), 3:4),
    ratio = ordered(logs(), "contrast"),
    ratio_by = ordered(logs(by = "region"), "region", "contrast"),
    ratio_at = ordered(logs(newdata = held, by = "x"), "x", "contrast"),
    difference_by = ordered(avg_comparisons(fit, variables = "g", by = "region"), "region", "contrast"),
    slope_by = ordered(avg_slopes(fit, variables = "x", by = "g", eps = 1e-4), "g"))
}

fit <- glm(event ~ x, binomial("probit"), d, control = tight)
doses <- MASS::dose.p(fit, p = c(0.5, 0.9))
out$doses <- list(c(doses), c(attr(doses, "SE")))

design <- svydesign(~village, strata = ~region, weights = ~w, data = d, nest = TRUE)
fit <- svyglm(count ~ g + x, design, family = quasipoisson, control = tight)
new <- d[1:40, ]
each <- predict(fit, new, type = "response", vcov = TRUE)
out$survey_total <- c(sum(new$w * coef(each)), sqrt(new$w %*% vcov(each) %*% new$w))
found <- svytotal(~count, design)
out$survey_own_total <- c(coef(found), SE(found))
found <- svyby(~count, ~g, design, svytotal)
out$survey_own_totals <- list(coef(found), SE(found))

fit <- mgcv::gam(count ~ g + s(x), poisson, d, method = "REML")
x <- predict(fit, new, type = "lpmatrix")
mean <- c(exp(x %*% coef(fit)))
out$smooth_total <- c(sum(mean), sqrt(mean %*% x %*% vcov(fit) %*% t(x) %*% mean))
cat(jsonlite::toJSON(out, digits = I(10)))
