"""Classical descriptors that ignore pose. Each takes [P, 3] points."""

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import sph_harm_y_all

BINS, SHELLS, DEGREES = 64, 16, 12


def d2(points):
    """Osada et al. (2002): the histogram of distances between points, compared by Hellinger's distance."""
    distances = pdist(points)
    return np.sqrt(np.histogram(distances / distances.mean(), BINS, (0, 3))[0] / len(distances))


def spherical_harmonics(points):
    """Kazhdan et al. (2003): the energy of each degree, on each of some concentric shells."""
    x, y, z = (points - points.mean(axis=0)).T
    radii = np.sqrt(x * x + y * y + z * z)
    shells = np.exp(-0.5 * (SHELLS * radii / (2 * radii.mean()) - np.arange(SHELLS)[:, None]) ** 2)
    harmonics = sph_harm_y_all(DEGREES, DEGREES, np.arctan2(np.hypot(x, y), z), np.arctan2(y, x))
    return np.linalg.norm(harmonics @ shells.T, axis=1).ravel() / len(points)
