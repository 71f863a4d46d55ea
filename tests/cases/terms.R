# Makes terms.json: Rscript terms.R > terms.json, in this folder.
library(splines)
d <- read.csv("r_formulas.csv")
formula <- y ~ g * I(x + 2000) + ns(z, 3) + h + offset(log(n))
rows <- c(1, 2, 3, 50, 120, 240)
# predict.glm centres each term, and predict.gam does not.
centred <- predict(glm(formula, quasipoisson, d, epsilon = 1e-14), type = "terms")
fit <- mgcv::gam(formula, quasipoisson, d, control = list(epsilon = 1e-14, scale.est = "pearson"))
plain <- predict(fit, type = "terms", se.fit = TRUE)
cat(jsonlite::toJSON(list(
  rows = rows - 1, centred = as.data.frame(centred[rows, ]),
  estimate = as.data.frame(plain$fit[rows, ]), se = as.data.frame(plain$se.fit[rows, ])
), dataframe = "columns", digits = 12))
