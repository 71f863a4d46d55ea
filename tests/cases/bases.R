library(splines)
x <- c(0.3, 1.1, 1.2, 2.5, 2.9, 3.4, 4.8, 5.5, 6.1, 7.7, 8.2, 9.6, 12.4, 13, 17.5)
tied <- c(rep(0, 8), 1.5, 2, 3.5, 4, 6, 7, 9)
new <- c(-1, 0.3, 4.2, 17.5, 20)
at <- function(train, basis) list(x = train, new = new, matrix = unclass(predict(basis, new))[, ])
cat(jsonlite::toJSON(suppressWarnings(list(
  "poly(x, 3)" = at(x, poly(x, 3)),
  "bs(x, df=5)" = at(x, bs(x, df = 5)),
  "bs(x, knots=c(3, 8), degree=2)" = at(x, bs(x, knots = c(3, 8), degree = 2)),
  "bs(x, df=6)" = at(tied, bs(tied, df = 6)),
  "ns(x, df=4)" = at(x, ns(x, df = 4)),
  "ns(x, df=3)" = at(tied, ns(tied, df = 3))
)), digits = 14))
