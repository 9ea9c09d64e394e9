import numpy as np
import sympy

SENSORS = ["inlet_temperature", "outlet_temperature", "coolant_pressure", "shaft_vibration", "ambient_humidity"]
GENERATIONS, POPULATION, TERMS = 200, 16, 48


def formula(weights, pairs):
    return " + ".join(f"({w!r})*{SENSORS[a]}*tanh({SENSORS[b]})" for w, (a, b) in zip(weights.tolist(), pairs))


def error(text, variables, readings, target):
    model = sympy.lambdify(variables, text, modules=[{"tanh": np.tanh}])
    return float(np.mean((model(*readings) - target) ** 2))


def main():
    rng = np.random.default_rng(0)
    variables = sympy.symbols(SENSORS)
    readings = rng.normal(size=(len(SENSORS), 64))
    target = readings[0] * np.tanh(readings[2]) - 0.5 * readings[3] * np.tanh(readings[1])
    pairs = rng.integers(len(SENSORS), size=(TERMS, 2)).tolist()
    parent = np.zeros(TERMS)
    for generation in range(GENERATIONS):
        children = parent + rng.normal(scale=0.01, size=(POPULATION, TERMS))
        errors = [error(formula(child, pairs), variables, readings, target) for child in children]
        parent = children[np.argmin(errors)]
    print(f"error {min(errors):.4f} after {generation + 1} generations")


if __name__ == "__main__":
    main()
