# Makes survey.csv and survey.json. Run in this folder: Rscript survey.R
suppressMessages({library(survey); library(jsonlite); library(emmeans)})
set.seed(1)
n <- 300
d <- data.frame(region = sample(c("n", "e", "s", "w"), n, TRUE), village = sample(7, n, TRUE))
u <- rnorm(28, sd = 0.4)[as.integer(interaction(d$region, d$village))]
d$x <- round(rnorm(n) + u, 2)
d$g <- sample(c("a", "b", "c"), n, TRUE)
eta <- 0.3 * d$x + 0.3 * (d$g == "b") + u
d$real <- round(eta + rnorm(n), 2)
d$event <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(eta))
d$cost <- round(rgamma(n, 3, 3 / exp(eta)), 3)
d$grade <- findInterval(eta + rlogis(n), c(-0.6, 0.8))
d$w <- round(exp(4 + 0.3 * d$real + rnorm(n, sd = 0.4)))
d$x[(d$region == "n" & d$village == 1) | seq_len(n) %% 40 == 0] <- NA # one whole cluster
d$w[d$region == "e" & d$village == 2] <- 0
write.csv(d, "survey.csv", row.names = FALSE, na = "")

designs <- list(
  clusters = svydesign(~village, strata = ~region, weights = ~w, data = d, nest = TRUE),
  rows = svydesign(~1, strata = ~region, weights = ~w, data = d))
families <- list(real = gaussian(), event = quasibinomial("probit"), count = quasipoisson(), cost = Gamma("log"))
new <- data.frame(x = c(-1, 2), g = c("a", "c"))
tight <- glm.control(1e-14, 100)
out <- list()
for (name in names(designs)) for (y in names(families)) {
  design <- designs[[name]]
  fit <- suppressWarnings(eval(bquote(svyglm(.(reformulate(c("g", "x"), y)), design, family = .(families[[y]]), control = tight))))
  wald <- regTermTest(fit, ~g)
  ratio <- suppressWarnings(regTermTest(fit, ~g, method = "LRT"))
  used <- !is.na(d$x)
  means <- summary(emmeans(fit, "g", at = list(x = weighted.mean(d$x[used], d$w[used])), data = d[used, ]))
  predicted <- predict(fit, new, type = "response")
  out[[paste(name, y)]] <- list(
    coef = coef(fit), se = SE(fit), df = fit$df.residual, wald = c(wald$Ftest, wald$p),
    ratio = c(ratio$chisq / sum(ratio$lambda), ratio$p),
    means = means$emmean, means_se = means$SE, predicted = coef(predicted), predicted_se = c(SE(predicted)))
}
ordinal <- svyolr(factor(grade) ~ g + x, subset(designs$clusters, !is.na(x) & w > 0), control = list(reltol = 1e-14))
out$ordinal <- list(coef = coef(ordinal), se = SE(ordinal))
write_json(out, "survey.json", digits = 10, auto_unbox = TRUE)
