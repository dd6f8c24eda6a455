# The figures of test_statistics.py, from R's own packages. Prints one line for each: its name, then its values.
suppressMessages({ library(survival); library(pROC); library(psych); library(lme4) })
d <- read.csv(commandArgs(TRUE)[1])
say <- function(name, ...) cat(name, format(as.numeric(c(...)), digits = 15), "\n")
ratios <- function(fit) t(cbind(exp(coef(fit)), exp(confint(fit)), coef(summary(fit))[, "Pr(>|z|)"]))
curve_of <- function(event, x) roc(event, x, direction = "<", quiet = TRUE)

d$high <- d$sd >= 9
d$site <- relevel(factor(d$site), "skin")
say("per_unit", ratios(coxph(Surv(months, died) ~ sd + age + site, d)))
say("adjusted", ratios(coxph(Surv(months, died) ~ high + age + site, d)))
say("hazard_ratio", ratios(coxph(Surv(months, died) ~ high, d)))
test <- survdiff(Surv(months, died) ~ high, d)
say("log_rank", test$chisq, pchisq(test$chisq, 1, lower.tail = FALSE))
km <- survfit(Surv(months, died) ~ 1, d[d$high, ], conf.type = "log-log")
say("kaplan_meier", km$time, km$n.risk, km$surv, km$lower, km$upper)

first <- curve_of(d$died, d$sd)
second <- curve_of(d$died, d$ann)
say("auc", auc(first), var(first, method = "delong"))
difference <- roc.test(first, second, method = "delong")
say("auc_difference", -diff(difference$estimate), (diff(difference$estimate) / difference$statistic)^2)
wilson <- prop.test(sum(d$high & d$died), sum(d$died), correct = FALSE)
say("sensitivity", 100 * c(wilson$estimate, wilson$conf.int))

readers <- c("ann", "bo", "cy")
long <- data.frame(d[c("dog", "months", "died", "age", "site")], reader = rep(readers, each = nrow(d)),
                   value = unlist(d[readers]), row.names = NULL)
say("pooled_auc", auc(curve_of(long$died, long$value)))
set.seed(1)
areas <- replicate(1000, {
  drawn <- c(sample(which(d$died == 1), replace = TRUE), sample(which(d$died == 0), replace = TRUE))
  auc(curve_of(rep(d$died[drawn], 3), unlist(d[drawn, readers])))
})
say("pooled_auc_bootstrap", quantile(areas, c(0.025, 0.975)))
say("pooled_ratio", ratios(coxph(Surv(months, died) ~ I(value >= 9), long, cluster = dog)))
say("pooled_adjusted", ratios(coxph(Surv(months, died) ~ value + age + site, long, cluster = dog)))

pearson <- cor.test(d$sd, d$ann)
say("correlation", pearson$estimate, pearson$conf.int, cor(d$sd, d$ann, method = "spearman"))
rank <- match(d$grade, c("low", "mid", "high")) - 1
line <- lm(d$sd ~ rank)
say("regression", coef(line)[2], confint(line)[2, ], coef(line)[1], summary(line)$r.squared)
say("quartiles", quantile(d$sd[rank == 1], 1:3 / 4))

say("icc", unlist(ICC(d[readers], lmer = FALSE)$results[2, c("ICC", "lower bound", "upper bound")]))
say("variances", as.data.frame(VarCorr(lmer(value ~ (1 | dog) + (1 | reader), long)))$vcov)
bands <- sapply(d[c("ann", "bo")], function(x) findInterval(x, c(7, 10), left.open = TRUE))
linear <- 1 - abs(outer(1:3, 1:3, "-")) / 2
say("kappa", cohen.kappa(bands)$confid[1, c(2, 1, 3)], cohen.kappa(bands, w = linear)$weighted.kappa,
    cohen.kappa(bands)$weighted.kappa)
pairs <- lower.tri(diag(3))
say("ranks", sapply(c("kendall", "spearman"), function(m) mean(cor(d[readers], method = m)[pairs])))
say("limit", 2 * sqrt(mean(c(d$ann - d$bo, d$ann - d$cy, d$bo - d$cy)^2)))
