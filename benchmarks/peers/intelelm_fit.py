"""Time IntelELM's PSO on the paper's protocol. Runs in the peers' environment."""

import json
import sys
import time

import numpy as np
from intelelm import MhaElmRegressor

path, iterations = sys.argv[1:]
data = np.load(path)
model = MhaElmRegressor(
    layer_sizes=(60,),
    act_name="sigmoid",
    obj_name="RMSE",
    optim="OriginalPSO",
    optim_params={"epoch": int(iterations), "pop_size": 50},
    seed=0,
)
calls, objective = [], model.objective_function
model.objective_function = lambda solution: calls.append(None) or objective(solution)
start = time.perf_counter()
model.fit(data["inputs"], data["target"])
print(json.dumps({"seconds": time.perf_counter() - start, "evaluations": len(calls)}))
