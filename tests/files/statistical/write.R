# Writes the files in this folder. Run it here with `Rscript write.R`; it needs haven and bit64.
# R cannot write a SAS catalog, so write_catalog.py makes that one.
library(haven)

described <- function(x, label) structure(x, label = label)
agree <- c(Disagree = 1, Neutral = 2, Agree = 10, Unused = 11)
survey <- tibble::tibble(
  wage = described(c(10.5, 12.25, NA, 9, 30, 0), "Löhne <per hour>"),
  vote = labelled(c(1, 2, 1, 2, 1, NA), c(Yes = 1, No = 2), "Voted"),
  view = labelled(c(10, 2, 1, 10, NA, 2), agree),
  town = c("Zürich", "Oslo", "", "Oslo", "Bern", "Bern"),
  day = as.Date(c("2020-02-29", "1959-12-31", NA, "1600-01-01", "2024-01-01", "2024-01-02")),
  time = as.POSIXct("2021-03-04 05:06:07", tz = "UTC") + c(0, 0.5, NA, 3600, 86400, 1)
)

# Each program has its own way to declare that a value is missing.
stata <- survey
stata$view <- labelled(c(10, 2, 1, 10, tagged_na("a"), 2), c(agree, Refused = tagged_na("a")))
stata$wage[3] <- tagged_na("z")
write_dta(stata, "survey.dta")
write_dta(stata, "survey-12.dta", version = 12)
spss <- survey
spss$view <- labelled_spss(c(10, 2, 1, 10, 99, 2), c(agree, Refused = 99), na_values = 99)
spss$wage <- labelled_spss(c(10.5, 12.25, -7, 9, 30, 0), na_range = c(-Inf, -1), label = "Löhne <per hour>")
write_sav(spss, "survey.sav")
write_sav(spss, "survey.zsav", compress = "zsav")
spss$town[3] <- NA
saveRDS(spss, "survey.rds")
saveRDS(spss, "survey-ascii.rds", ascii = TRUE, compress = FALSE, version = 2)
save(spss, file = "survey.rda", compress = "xz")
# SAS keeps value labels in a separate catalog, which a column names by its format.
sas <- zap_labels(survey)
sas$wage[3] <- tagged_na("A")
attr(sas$vote, "format.sas") <- "YESNO"
attr(sas$view, "format.sas") <- "AGREE8"
suppressWarnings(write_sas(sas, gz <- tempfile()))
writeBin(readBin(gz, "raw", 1e6), out <- gzfile("survey.sas7bdat.gz", "wb"))
close(out)
write_xpt(sas, "survey.xpt", version = 5, name = "SURVEY")
write_xpt(data.frame(x = c(1, 2, 3)), "other.xpt", version = 5, name = "OTHER")

awkward <- tibble::tibble(
  age = labelled(c(23, 45, 99, 67), c(Refused = 99)),
  scale = labelled(c(1, 4, 7, 2), c(Left = 1, Right = 7)),
  job = labelled(c(8, 1, 9, 1), c(Nurse = 1, Other = 8, Other = 9)),
  income = labelled(c(1, 2, 3, 4), c(Refused = -9))
)
write_dta(awkward, "awkward.dta")
awkward$sex <- labelled_spss(c("m", "f", "?", "x"), c(Man = "m", Woman = "f"), na_values = "?")
awkward$spell <- hms::hms(c(30, 90000, NA, 0))
write_sav(awkward, "awkward.sav")

types <- data.frame(
  count = c(1L, NA, 3L), rank = 1:3, flag = c(TRUE, NA, FALSE), word = c("NA", NA, ""),
  latin = iconv("é", "UTF-8", "latin1"), digits = as.character(c(7L, NA, 100L)),
  arm = factor(c("placebo", NA, "drug"), c("placebo", "drug", "unused")),
  size = ordered(c("small", "large", "small"), c("small", "large")),
  dose = factor(c(20, 5, 20)), asked = addNA(factor(c("a", NA, "a"))),
  local = as.POSIXct("2021-07-01 12:00", tz = "Europe/Oslo"),
  wait = as.difftime(c(1, 2, 3), units = "weeks"),
  id = bit64::as.integer64(c("9007199254740993", NA, "5")),
  row.names = c("Ann", "Bo", "Cy")
)
types$z <- scale(c(1, 2, 3))
types$m <- cbind(a = 1:3, b = 4:6)
types$nested <- list(1, 2:3, "x")
saveRDS(types, "types.rds")

# R saves as.character(numbers) as the numbers, until something looks at the text.
whole <- c(100000L, -2000000L, 7L, NA, 0L, 1L, 2L)
deferred <- data.frame(
  whole = as.character(whole), level = factor(whole),
  real = as.character(c(1e5, 1 / 3, 1e-4, NA, NaN, -Inf, 0.1 + 0.2)),
  id = as.character(1234567890123451 + 0:6)
)
saveRDS(deferred, "deferred.rds")

# A workspace with code in it, which would leave a file behind if any of it ran.
first <- data.frame(x = c(1, 2))
second <- structure(list(y = c(3, 4)), class = c("data.table", "data.frame"), row.names = c(NA, -2L),
                    .internal.selfref = new("externalptr"))
several <- list(a = first, note = "text")
fun <- compiler::cmpfun(function() file.create("ran"))
place <- new.env()
place$self <- place
model <- lm(x ~ 1, first)
save(first, second, several, fun, place, model, file = "workspace.RData")
delayedAssign("promise", file.create("ran"))
save(first, promise, file = "promise.rda", eval.promises = FALSE)
saveRDS(model, "model.rds")
