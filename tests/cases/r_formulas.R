# Makes r_formulas.json: Rscript r_formulas.R, in this folder.
library(splines)
i <- 1:240
d <- data.frame(x = (i * 37) %% 101 / 10 + 0.15, z = (i * 17) %% 23 - 8, k = (i * i + i %/% 7) %% 5,
                g = c("p", "q", "r")[(i %/% 2 + i %/% 11) %% 3 + 1], h = c("(0,3]", "b)")[i %/% 3 %% 2 + 1],
                flag = i %% 7 < 3, y = (i * 29) %% 13 + i %/% 60 + 1)
d$n <- d$y + i %% 4 + 1
write.csv(d, "r_formulas.csv", row.names = FALSE)
d <- read.csv("r_formulas.csv")
formulas <- readLines(textConnection(r"--(y ~ ifelse(x >= 5, 1, 0)
y ~ ifelse(z > 0, log(z), 0)
y ~ ifelse(x > 7, "high", ifelse(x > 3, "mid", "low"))
y ~ ifelse(k > 2, "3+", k)
y ~ ifelse(g == "p", "q", g) * x
y ~ ifelse(test = flag, yes = x, no = z)
y ~ factor(ifelse(x > 5, 2, 1))
y ~ relevel(factor(g), ref = "q")
y ~ 0 + relevel(factor(g), "r")
y ~ relevel(factor(k), ref = "3")
y ~ relevel(as.factor(k), ref = 3)
y ~ relevel(factor(h), "b)") + I(h == "(0,3]"):x + x
y ~ relevel(factor(g, levels = c("r", "q", "p")), "p")
y ~ relevel(interaction(g, h), "q.b)")
y ~ pmin(x, 5) + pmax(z, k, 1)
y ~ interaction(g, k)
y ~ interaction(x > 5, g, flag, drop = TRUE, sep = "_")
y ~ interaction(g, k, lex.order = T)
y ~ I(g %in% c("p", "r"))
y ~ I(k %in% 1:3) + I(z %in% c(-3:-1, 4, 7:9)) + I(k %in% 4)
y ~ I(!g %in% c("p")) + I(!(k %in% seq(0, 4, by = 2)))
y ~ I(z %% 3) + I(z %/% 4) + I(2 * k %% 3) + I(-z %% 5) + I(z^2 %% 7)
y ~ I(k %% 2 == 0) + I(z + 1 %in% 1:2 * x)
y ~ I(!flag) + I(!x > 5 & z > 0)
y ~ I(x > 3 & x < 6)
y ~ I(x < 2 | x > 6 & z > 0 | !flag & k == 1)
y ~ I((x > 3) + (z > 2) * !flag)
y ~ (x > 3 | z > 8) * g
y ~ log(x, 2) + log(k + 1, base = 3) + log(z + 9, 10)
y ~ poly(x, 2, raw = T) + I(flag == F) + scale(z, scale = F)
y ~ splines::ns(x, 3) + stats::poly(z, 2):g + base::log(base::pmax(k, 1L))
y ~ ns(x, knots = c(3, 6), Boundary.knots = c(1, 9)) + bs(z, knots = seq(-2, 6, 4))
y ~ 0 + splines::bs(x, df = 5, intercept = TRUE)
y ~ 0 + I(x > 5)
y ~ I(x > 5) + g + I(z > 0) - 1
y ~ 0 + g + I(x > 5)
y ~ 0 + flag
y ~ z:I(x > 5)
y ~ I(x > 5) / z
y ~ z * I(x > 5)
y ~ cut(x, c(0, 3, 6.25, Inf))
y ~ cut(z, breaks = c(-8, 0, 5, 14), include.lowest = TRUE, labels = c("lo", "mid", "hi"))
y ~ cut(z, c(-8, 0, 14), right = FALSE, include.lowest = TRUE) + cut(x, 0:11, labels = FALSE)
y ~ factor(k, levels = 4:0, labels = c("e", "d", "c", "a", "a"))
y ~ factor(k, c("2", "0", "1", "3", "4"))
y ~ I(x - mean(x)) + I((z / sd(z))^2) + I(k > median(k)) + I((x - min(x))^2 / max(x))
y ~ round(x, 1) + ceiling(z / 3) + trunc(z / 5) + as.numeric(k > 1) + xor(flag, z > 0)
y ~ g + offset(log(pmax(z, 1), 2))
y / n ~ x
y > 8 ~ x
log(y, 2) ~ x
log(y + 1, base = 3) ~ x)--"))
coefficients <- sapply(formulas, \(f) I(unname(coef(lm(as.formula(f), d)))), simplify = FALSE)
lines <- sprintf("%s: [%s]", encodeString(formulas, quote = '"'),
                 sapply(coefficients, \(b) paste(sprintf("%.12g", b), collapse = ", ")))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "r_formulas.json")
