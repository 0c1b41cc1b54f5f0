"""Time scikit-learn's search over given candidates and folds. Runs in the peers' environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

task = json.loads(Path(sys.argv[1]).read_text())
inputs, target = np.array(task["inputs"]), np.array(task["target"])
names = {"C": "C", "sigma": "gamma", "scale": "gamma", "degree": "degree"}
grid = [
    {f"regressor__svr__{names[name]}": [value] for name, value in candidate.items()}
    for candidate in task["candidates"]
]
pipeline = make_pipeline(StandardScaler(), SVR(kernel=task["kernel"], coef0=1))
model = TransformedTargetRegressor(pipeline, transformer=StandardScaler(), check_inverse=False)
splits = [(np.setdiff1d(np.arange(len(target)), test), np.array(test)) for test in task["tests"]]
options = {"cv": splits, "scoring": "neg_root_mean_squared_error", "n_jobs": -1, "refit": False}
# This warm-up starts the worker processes before the timing begins.
GridSearchCV(model, {"regressor__svr__C": [0.01]}, **options).fit(inputs, target)
start = time.perf_counter()
search = GridSearchCV(model, grid, **options).fit(inputs, target)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "rmse": (-search.cv_results_["mean_test_score"]).tolist()}))
