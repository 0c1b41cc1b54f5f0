# Time caret's search over given candidates and folds, on all cores.
suppressMessages({ library(caret); library(doParallel); library(jsonlite) })
task <- fromJSON(commandArgs(trailingOnly = TRUE)[1], simplifyMatrix = FALSE)
inputs <- as.data.frame(do.call(rbind, task$inputs))
index <- lapply(task$tests, function(test) setdiff(seq_along(task$target), test + 1))
names(index) <- paste0("Fold", seq_along(index))
registerDoParallel(detectCores())
method <- c(linear = "svmLinear", poly = "svmPoly", rbf = "svmRadial")[[task$kernel]]
seconds <- system.time(
  train(inputs, task$target, method = method, tuneGrid = task$candidates,
        trControl = trainControl(method = "cv", index = index))
)[["elapsed"]]
cat(toJSON(list(seconds = seconds), auto_unbox = TRUE), "\n")
