# Rscript absorbed_panel.R > absorbed_panel.json
# Workers and firms, too many for dense matrices to be used, with fixest's fits.
library(fixest)
setFixest_nthreads(1)
row <- 0:5999
worker <- row %/% 5
firm <- (worker %/% 4 + ifelse(row %% 7 == 3, (row * 37) %% 11, 0)) %% 300
data <- data.frame(worker, firm, year = row %% 5, x = sin(row * 1.7) + cos(worker), z = cos(row * 0.61))
noise <- (row * 7919) %% 1009 / 1009
data$y <- floor(noise * 12 * exp(0.3 * data$x + 0.5 * sin(firm)))
plain <- ssc(K.adj = FALSE, G.adj = TRUE)
fitted <- function(response, family) {
  formula <- as.formula(paste(response, "~ x + z | worker + firm + year"))
  fit <- feglm(formula, data, family, glm.tol = 1e-11, glm.iter = 30, fixef.tol = 1e-9,
    fixef.iter = 1e4, fixef.rm = "none", notes = FALSE, warn = FALSE)
  list(coef = unname(coef(fit)), deviance = fit$deviance,
    se_cluster = as.vector(se(fit, cluster = ~worker, ssc = plain)))
}
found <- list(gaussian = fitted("y", "gaussian"), poisson = fitted("y", "poisson"))
cat(jsonlite::toJSON(found, digits = 10, auto_unbox = TRUE), "\n")
