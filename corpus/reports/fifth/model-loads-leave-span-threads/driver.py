import os
import tempfile

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_ALLOW_FILE_STORE="true")

import mlflow
import mlflow.pyfunc
import numpy as np

JOBS = 520


class Scorer(mlflow.pyfunc.PythonModel):
    def __init__(self, weights):
        self.weights = weights

    def predict(self, context, model_input: list[list[float]], params=None):
        return np.tanh(np.array(model_input) @ self.weights).tolist()


def score_job(path, rows):
    model = mlflow.pyfunc.load_model(path)
    return model.predict(rows)


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        mlflow.set_tracking_uri(f"file://{folder}/runs")
        mlflow.set_experiment("scoring")
        path = f"{folder}/model"
        mlflow.pyfunc.save_model(path, python_model=Scorer(rng.normal(size=8)), pip_requirements=[])
        total = 0.0
        for _ in range(JOBS):
            total += sum(score_job(path, rng.normal(size=(4, 8)).tolist()))
    print(f"mean score {total / JOBS / 4:.4f}")


if __name__ == "__main__":
    main()
