# Fit one model, and write its draws. Prints the seconds of the fit, without R's start or the files.
# Arguments: a folder that holds data.csv, the formula, the family, the seed and the draws a chain.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(rstanarm))
data <- read.csv(file.path(arguments[1], "data.csv"))
formula <- as.formula(arguments[2])
family <- switch(arguments[3],
  gaussian = gaussian(), bernoulli = binomial(), poisson = poisson(),
  negativebinomial = neg_binomial_2()
)
sample <- if (grepl("|", arguments[2], fixed = TRUE)) stan_glmer else stan_glm
smooth <- grepl("s(", arguments[2], fixed = TRUE)
if (smooth) sample <- stan_gamm4
several <- !smooth && ncol(model.matrix(lme4::nobars(formula), data)) > 2
seconds <- system.time(
  fit <- sample(formula, data = data, family = family, QR = several, chains = 4, cores = 2,
                iter = 2 * as.integer(arguments[5]), seed = as.integer(arguments[4]), refresh = 0)
)[["elapsed"]]
writeBin(as.vector(as.array(fit)), file.path(arguments[1], "draws"))
cat(seconds)
