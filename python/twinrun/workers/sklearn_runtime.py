"""The worker for a pickled scikit-learn model. Its outputs have the order and the shapes that skl2onnx gives them."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.base import is_classifier, is_outlier_detector, is_regressor

from twinrun.workers.traces import LAYER_PREFIX
from twinrun.workers.wire import Array, InputError, Request, StageError, Tensor, from_array


def describe() -> dict[str, Any]:
    return {"version": sklearn.__version__, "settings": {"python": sys.executable}}


def _labels(predicted: Array) -> Array:
    """A text becomes its code, as in label_code of src/graph/classical.cpp."""
    if predicted.dtype.kind not in "OUS":
        return predicted.astype(np.int64)
    codes = [int(hashlib.sha256(str(each).encode()).hexdigest()[:12], 16) for each in predicted.ravel()]
    return np.array(codes, np.int64).reshape(predicted.shape)


class SklearnSession:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.info = {**describe(), "device": "CPU"}
        self.info["settings"]["estimator"] = type(model).__name__

    def _table(self, inputs: list[Tensor]) -> Any:
        """An export has one input with all the columns, or one input for each."""
        columns = list(getattr(self._model, "feature_names_in_", []))
        if not columns:
            return inputs[0].array if len(inputs) == 1 else np.column_stack([each.array for each in inputs])
        frame = importlib.import_module("pandas").DataFrame
        if len(inputs) == 1 and len(columns) > 1:
            return frame(inputs[0].array, columns=columns)
        by_name = {each.name: each.array.ravel() for each in inputs}
        return frame(dict(zip(columns, by_name.values())) if set(columns) - set(by_name) else by_name)[columns]

    def _outputs(self, table: Any) -> dict[str, Any]:
        model = self._model
        if not hasattr(model, "predict"):
            result = model.transform(table)
            return {"variable": result.toarray() if hasattr(result, "toarray") else result}
        predicted = np.asarray(model.predict(table))
        if is_regressor(model):
            return {"variable": predicted.reshape(len(predicted), -1)}
        if is_outlier_detector(model):
            return {"label": _labels(predicted)[:, None], "scores": model.decision_function(table)[:, None]}
        outputs, last = {"label": _labels(predicted)}, model.steps[-1][1] if hasattr(model, "steps") else model
        if hasattr(model, "predict_proba"):
            outputs["probabilities"] = model.predict_proba(table)
        elif type(last).__name__ == "LinearSVC":
            outputs["scores"] = model.decision_function(table).reshape(len(predicted), -1)
        elif not is_classifier(model) and hasattr(model, "transform"):
            outputs["scores"] = model.transform(table)
        return outputs

    def _steps(self, table: Any) -> dict[str, Any]:
        """What each transformer of a pipeline gives, as its layers."""
        layers = {}
        for name, step in getattr(self._model, "steps", [])[:-1]:
            table = step.transform(table) if hasattr(step, "transform") else table
            values = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
            if values.dtype.kind == "f":
                layers[LAYER_PREFIX + name] = values
        return layers

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        table = self._table(inputs)
        outputs = {name: np.asarray(value) for name, value in {**self._outputs(table), **self._steps(table)}.items()}
        # It computes in float64 whatever it is given, and its exports nearly always in float32.
        return [
            from_array(name, value.astype(np.float32) if value.dtype.kind == "f" else value)
            for name, value in outputs.items()
        ]


def load(request: Request) -> SklearnSession:
    if request.option("allow_code") != "on":
        raise InputError(f"{request.text} is a pickle, and loading it runs code. If you trust it, give --allow-code")
    sys.path += [os.path.dirname(os.path.abspath(request.text)), os.getcwd()]
    try:
        model = joblib.load(request.text)
    except (ImportError, AttributeError) as error:
        raise StageError(
            "start", f"{request.text} needs the code that saved it: {error}. Name a Python that has it with python="
        ) from error
    except Exception as error:  # A damaged pickle may raise anything.
        raise InputError(f"{request.text} is no whole file from pickle or joblib: {error!r}. Save it again") from error
    if not hasattr(model, "predict") and not hasattr(model, "transform"):
        raise InputError(f"{request.text} holds a {type(model).__name__}; a fitted estimator or pipeline was expected")
    return SklearnSession(model)
