# Seconds for lme4's default fit: Rscript lme4.R TABLE FORMULA FAMILY. The first fit is not counted.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], stringsAsFactors = TRUE)
formula <- as.formula(arguments[2])
fit <- function() {
  if (arguments[3] == "gaussian") lmer(formula, table) else glmer(formula, table, family = binomial)
}
seconds <- function(...) {
  start <- Sys.time()
  suppressMessages(suppressWarnings(fit()))
  as.numeric(Sys.time() - start, units = "secs")
}
repeats <- if (seconds() > 3) 1 else 5
cat(median(sapply(seq_len(repeats), seconds)))
