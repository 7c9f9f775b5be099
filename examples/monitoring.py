"""Watch a process: learn its normal running, raise alarms, and find the sensor behind each.

The process is simulated. Its load and the weather drive eight sensors, whose units differ so much
that the largest raw residual says nothing of the cause.
"""

import numpy as np

from longaxis import PCA

# Each sensor's usual reading, and its response to the load and to the weather.
SENSORS = {
    "feed, kg/h": (12_000, 900, 0),
    "steam, kg/h": (3000, 200, -120),
    "power, kW": (450, 30, 15),
    "pressure, bar": (6, 0.3, -0.1),
    "outlet, °C": (180, 3, 4),
    "coolant, °C": (25, 0.5, 3),
    "valve, share": (0.5, 0.03, 0.05),
    "purity, share": (0.98, -0.001, 0.002),
}
rng, names = np.random.default_rng(0), list(SENSORS)
usual, *responses = np.array(list(SENSORS.values())).T
spread = np.hypot(*responses)


def readings(count):
    return usual + rng.normal(size=(count, 2)) @ responses + rng.normal(0, spread / 10, (count, 8))


pca = PCA("parallel", scale=True).fit(readings(500))
limits = pca.control_limits(alpha=0.01)


def alarms(rows):
    is_far = pca.hotelling_t2(rows) > limits.hotelling_t2
    return is_far | (pca.reconstruction_error(rows) > limits.reconstruction_error)


false_alarms = alarms(readings(5000)).mean()
print(f"{pca.n_components_} components. Two 1% limits flag {false_alarms:.1%} of normal rows.\n")

# Each sensor in turn reads one standard deviation too high, which is well within its own range.
faulty, blamed = readings(8) + np.diag(spread), []
print(f"{'fault in':<16}{'alarm':<7}{'blamed':<16}its part")
for name, alarm, parts in zip(names, alarms(faulty), pca.contributions(faulty), strict=True):
    blamed.append(names[parts.argmax()])
    print(f"{name:<16}{alarm!s:<7}{blamed[-1]:<16}{parts.max() / parts.sum():.0%}")
