"""Calls that large arrays spell in their own ways. With the fixture `as_if_large`, small ones do."""

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.special
from function_cases import ARRAYS, integers, normal
from scipy.spatial.distance import cdist
from scipy.stats import norm


def written(x, key, value):
    x = x * 1
    x[key] = value
    return x


def overwriting(x, order, function):
    """What the function makes of a copy in that order, what is left in the copy, and whether they are one."""
    x = x.copy(order)
    result = function(x)
    return result, x, x is (result[0] if type(result) is tuple else result)


def lopsided(x):
    """Either triangle is that of a positive definite matrix, but not of the same."""
    return x + 40 * np.eye(len(x))


def ordinary():
    return normal(5003)


ARGUMENTS = {
    **ARRAYS,
    "x": ordinary,
    "rising": lambda: np.sort(ordinary()),
    "gaps": lambda: np.where(normal(2, 5003)[0] > 1, np.nan, ordinary()),
    "ties": lambda: integers(9, 5003).astype("i2") - 4,
    "tall": lambda: normal(301, 6),
    "skewed": lambda: normal(301, 6) @ normal(6, 6) * 10.0 ** np.arange(6) + 3,
    "image": lambda: normal(37, 41),
    "grey": lambda: integers(255, 37, 41).astype("u1"),
    "stack": lambda: normal(33, 6, 9),
    "wide": lambda: (integers(900, 5003) - 450) << 40,
    "square": lambda: normal(37, 37),
    "definite": lambda: lopsided(normal(37, 37)),
    "twisted": lambda: lopsided(normal(37, 37) + 1j * normal(2, 37, 37)[1] * (1 - np.eye(37))),
}
BAND = scipy.sparse.diags_array([-1.0, 2.5, -0.5], offsets=[-7, 0, 1], shape=(5003, 5003), format="csr")

EXACT = """
# Masks
x[x > 0], x[x > 3], x[x > 9], x[rising > 0.5], tall[tall[:, 0] > 0], tall[tall[:, 1] < 1, :], image[image > 1]
image.T[image.T > 0], stack[stack[..., 0] > 0], x[::-2][x[::2] < 0], z[b, ...], tall.T[:, tall[:, 0] > 0], m[b[:, 0], 2]
written(x, x > 0, x[x > 0] ** 2), written(x, rising < -2, [7]), written(tall, tall[:, 0] > 1, tall[0])
written(image.T, image.T > 0, image[image > 0]), written(ties, x > 0, x[x > 0] * 9), written(m, (..., v > 0), 1)
stack[:, stack[0] > 0], stack[2, stack[1] > 0], stack[stack[..., 0] > 0, 1:], stack[..., None, stack[0] > 1]
stack[stack[..., 0] > 1, -1], written(stack, (3, stack[0] > 0), 7), written(stack, (..., stack[0] > 0), x[:33, None])
np.nonzero(ties), (stack > 1).nonzero(), np.where(image.T > 0), np.flatnonzero(image.T > 1), np.flatnonzero(x > 9)
np.argwhere(stack > 2), np.compress(ties, x), tall.compress(tall[0] > 0, 1), np.extract(image > 0, grey)
# Order
np.sort(x), np.sort(gaps), np.sort(ties), np.sort(rising[:5000][::-1]), np.sort(ties * 0), np.sort(stack, None)
np.argsort(gaps, kind="stable"), ties.argsort(stable=True), np.argsort(np.round(x[:5000] / 4), kind="mergesort")
np.lexsort((ties, wide)), np.lexsort((x, ties)), np.lexsort(np.stack([ties, ties[::-1]]), 0), np.lexsort((gaps,))
np.argsort(wide << 13, stable=True), np.argsort(ties.astype("u8"), stable=True), np.lexsort((ties * 0, wide << 3))
np.ravel_multi_index((ties + 4, wide % 7), (9, 7)), np.ravel_multi_index([ties, ties], (3, 5), ("wrap", "clip"), "F")
np.histogram2d(x, ties), np.histogram2d(gaps, x, (3, 4), [(-1, 1), (0, 2)]), np.histogram2d(x, x, 2, weights=ties)
np.median(x), np.median(x[1:]), np.median(ties), np.median(image.T.astype("f4"), keepdims=True), np.median(gaps)
np.percentile(x, [0, 1, 37.5, 99.9, 100]), np.quantile(rising, 0.3), np.percentile(grey, (10, 50)), np.nanmedian(gaps)
np.nanpercentile(gaps, [5, 95], keepdims=True), np.nanquantile(gaps, 0.77), np.quantile(gaps, [0.1, 0.2])
np.unique(ties), np.unique(ties[:5000].reshape(50, -1).T * 3, False, True, True), np.unique(ties, return_counts=True)
np.unique(x), np.unique(np.round(gaps + 9, 1), True, True, True), np.unique(np.round(x), True), np.unique(ties, True)
np.unique(wide, return_counts=True), np.unique(wide[:5000].reshape(50, -1).T, False, True), np.unique(-abs(x * 0))
np.unique(gaps.astype("f4"), return_inverse=True), np.unique(gaps, equal_nan=False), np.unique(wide.astype("u8"))
np.unique_all(gaps), np.unique_counts(gaps), np.unique_inverse(stack), np.unique_counts(ties), np.unique(x * np.nan)
np.argsort(x), written(x, 7, np.nan).argsort(), np.argsort(stack, None), np.argsort(wide + np.arange(5003))
np.searchsorted(rising, x), rising.searchsorted(rising[9], "right"), np.searchsorted(np.sort(ties)[::2], i.T, "right")
np.sort(gaps).searchsorted(edgy), np.interp(edgy, rising, x), np.interp(p[:5].T * 3, np.sort(ties), x, -7, right=8)
np.interp(v, rising[::-1], x), np.interp(x, rising[::2], ties[::2]), np.interp(rising[2::500], rising, gaps)
np.isin(ties, wide), np.isin(grey.T, ties * 3, invert=True), np.isin(gaps, gaps[::3]), np.isin(x.round(), ties[:30])
np.isin(wide, ties), np.isin(wide, wide[:99] + 0), np.isin(edgy, gaps.round(1), invert=True), np.isin(k[0], ties)
# Filters
ndimage.gaussian_filter(image, 1.5), ndimage.gaussian_filter(grey, (0, 2), mode="mirror", truncate=2)
ndimage.gaussian_filter(image.T, [1, 2], order=(0, 1), mode="wrap"), ndimage.gaussian_filter1d(stack, 3, 0, radius=4)
ndimage.gaussian_laplace(image, 1, mode=["nearest", "constant"]), ndimage.gaussian_gradient_magnitude(s, 1, truncate=2)
ndimage.sobel(image, 0), ndimage.prewitt(grey, mode="constant", cval=3), ndimage.laplace(stack, mode="wrap")
ndimage.correlate(image, m[:4, :5], origin=(1, -2)), ndimage.convolve(grey, p[:2], mode="wrap"), ndimage.convolve(z, p)
ndimage.correlate1d(image, v, 0, origin=-5), ndimage.convolve1d(x, [1, 2, 3, 4], mode="mirror", origin=1)
ndimage.minimum_filter(image, 4), ndimage.maximum_filter(grey, (1, 5)), ndimage.maximum_filter(stack, 3, axes=(0, 2))
ndimage.minimum_filter1d(image, 6, 0, origin=2), ndimage.maximum_filter1d(x, 9), ndimage.median_filter(m, (1, 9))
ndimage.median_filter(image, 3), ndimage.rank_filter(grey, 2, footprint=np.eye(3) > 0)
ndimage.grey_erosion(image, (2, 4)), ndimage.grey_dilation(image, structure=p[:4]), ndimage.percentile_filter(m, 30, 4)
ndimage.uniform_filter(image.T, (4, 3), mode="wrap"), ndimage.uniform_filter(m, 3.0), ndimage.uniform_filter1d(gaps, 5)
ndimage.white_tophat(image, 5), ndimage.binary_opening(grey > 60, iterations=2), ndimage.binary_dilation(stack > 2)
ndimage.black_tophat(grey, 3), ndimage.grey_opening(image, 4), ndimage.grey_closing(grey, footprint=np.eye(3) > 0)
ndimage.morphological_gradient(image, 3), ndimage.binary_closing(image > 0), ndimage.binary_erosion(grey, np.eye(2))
ndimage.correlate(image, m[:3, :5] * (m[:3, :5] > 0), mode="constant", cval=2), ndimage.laplace(image.T, mode="mirror")
ndimage.convolve(stack, c[:3, :3, :3], mode="nearest"), ndimage.convolve(gaps, [1, 0, 2]), ndimage.laplace(gaps)
signal.convolve2d(grey, [[1, 2, 3]], "same", "symm"), signal.correlate2d(grey.T, i[:3, :3] + k[:3], fillvalue=4)
np.convolve(ties, k), np.convolve(k[:4], ties, "same"), np.correlate(ties, k[:6], "same"), np.correlate(ties, k)
cdist(tall, tall[:9]), cdist(tall[:50], skewed[:9], "cosine"), cdist(tall.astype("f4"), tall[:2], "minkowski", p=3)
"""
ROUNDED = """
np.convolve(x, v, "valid"), np.correlate(x * 1j, z[0], "full"), np.convolve(x.astype("f4"), s[0, :2], mode="same")
np.gradient(image, rising[: len(image)], axis=0), np.gradient(grey.T, 3, [n * n for n in range(len(grey))])
np.gradient(image.astype("f4"), [*range(len(image))], axis=0, edge_order=2), np.gradient(image, x[: len(image)], 2)
fft.fft(s), fft.ifft(z, 5, 0), fft.rfft(f, norm="ortho", workers=2), fft.irfft(z, overwrite_x=False), fft.fft2(i)
fft.ifft2(z.T, (8, 8)), fft.rfft2(stack, s=(8, 7)), fft.irfft2(stack, norm="forward"), fft.fftn(c), fft.ifftn(c, (4, 4))
fft.rfftn(c, axes=(2, 0)), fft.irfftn(c), fft.dct(m), fft.idct(s, 1, axis=0), fft.dst(f, 4, 9), fft.idst(z)
fft.dctn(stack, axes=(1, 2)), fft.idctn(m, norm="ortho"), fft.dstn(c, 3), fft.idstn(m, type=2, orthogonalize=True)
signal.convolve2d(image, m[:3, :5], "same", "wrap"), signal.correlate2d(image.astype("f4"), s[:5, :1], mode="valid")
signal.convolve2d(image.T, p[:3], boundary="symm"), signal.correlate2d(image, p[:1], "same", fillvalue=0.5)
signal.fftconvolve(image, m), signal.fftconvolve(image.T, p[:4], "same"), signal.fftconvolve(c, c[:2, 3:], "valid")
norm.cdf(gaps), norm.sf(image.T * 9, 1, scale=0.5), norm.pdf(1 / image.round(), loc=0.5), norm.pdf(x, 0, 3).sum()
# Sparse matrices
BAND @ x, x @ BAND, BAND.dot(ties), OLD_BAND @ x, x @ OLD_BAND, OLD_BAND.dot(x), OLD_BAND * x, x * OLD_BAND
# Sums of exponentials
special.logsumexp(image), special.logsumexp(stack, (0, 2)), special.logsumexp(image.T.astype("f4"), 1, keepdims=True)
special.softmax(image), special.softmax(stack, axis=1), special.log_softmax(image.T, 0), special.log_softmax(stack * 99)
(lambda a: [f(a, 1) for f in (special.logsumexp, special.softmax, special.log_softmax)])(np.log(image.round().clip(0)))
(lambda a: [f(a, 0) for f in (special.logsumexp, special.log_softmax)])(1 / image[:3].round())
special.logsumexp(gaps), special.logsumexp(np.where(image == image.max(), 0, -50.0)) * 1e19
# Tall matrices
np.linalg.qr(tall), np.linalg.qr(skewed), np.linalg.qr(tall.astype("f4")), np.linalg.qr(tall.T.copy().T, "r")
np.linalg.svd(tall, False), np.linalg.svd(tall + 2, full_matrices=False), np.linalg.svd(skewed, compute_uv=False)
np.linalg.lstsq(tall, x[:301]), np.linalg.lstsq(tall + 5, skewed, 1e-9), np.linalg.svdvals(tall.astype("f4"))
np.linalg.lstsq(tall.astype("f4"), x[:301].astype("f4")), np.linalg.lstsq(tall[:, :1], ties[:301], rcond=-1)
np.polyfit(x, ties, 3), np.polyfit(ties[:301], tall.astype("f4"), 1), np.polyfit(ties, x, 0, 1e-9)
np.polyfit(tall[:, 0].astype("f4"), tall[:, 1].astype("f4"), 2), np.linalg.lstsq(image[:, :2], image)
la.qr(tall, mode="economic"), la.svd(tall + 2, False), la.svd(skewed, compute_uv=False), la.svdvals(tall.astype("f4"))
# SciPy's factorisations and solves
la.cholesky(definite), la.cholesky(twisted.T, True), la.cho_factor(definite.astype("f4"), True), la.cho_factor(twisted)
la.cho_solve(la.cho_factor(definite), image), la.cho_solve((twisted, True), b=square), la.cho_solve((twisted, 0), image)
la.lu_factor(square), la.lu_factor(twisted[::-1], check_finite=False), la.lu_solve(la.lu_factor(square), image)
la.lu_solve(la.lu_factor(square), image, 1), la.lu_solve(la.lu_factor(twisted[::-1]), image, trans=2)
la.solve_triangular(definite, image), la.solve_triangular(twisted, square.T, "C", True, check_finite=False)
la.solve_triangular(square / 9, image, 1, unit_diagonal=True), la.solve_triangular(definite[:6, :6], tall.T, 0, 1)
la.solve(square, image), la.solve(definite + definite.T, x[:37]), la.solve(twisted, image, True, assume_a="pos")
la.solve(definite.astype("f4"), image.astype("f4"), transposed=True), la.solve(square, twisted.T, assume_a="gen")
overwriting(definite, "F", lambda a: la.cho_factor(a, 1, True)), overwriting(square, "F", lambda a: la.lu_factor(a, 1))
overwriting(definite, "C", lambda a: la.cholesky(a, overwrite_a=True))
overwriting(image, "C", lambda b: la.solve_triangular(definite, b, overwrite_b=True)), definite
overwriting(image, "F", lambda b: la.cho_solve((definite, True), b, True)), definite
(lambda a: la.cho_solve((a, 1), a.T))(definite + 1)
"""


def case(expression):
    names = [name for name in compile(expression, "<case>", "eval").co_names if name in ARGUMENTS]
    scope = {"np": np, "ndimage": scipy.ndimage, "fft": scipy.fft, "la": scipy.linalg, "special": scipy.special}
    scope |= {"norm": norm, "signal": scipy.signal, "cdist": cdist, "written": written, "overwriting": overwriting}
    scope |= {"BAND": BAND, "OLD_BAND": scipy.sparse.csr_matrix(BAND)}
    return eval(f"lambda {', '.join(names)}: ({expression})", scope), lambda: [ARGUMENTS[name]() for name in names]


CASES = {line: case(line) for line in (EXACT + ROUNDED).splitlines() if line and not line.startswith("#")}
