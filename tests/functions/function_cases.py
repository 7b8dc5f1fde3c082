"""Calls that distexec must record, and answer as NumPy does. `CASES` maps a name to (function, argument factory).

A case is an expression. Its arguments are those of `ARRAYS` that it names, and the text is its name.
"""

import numpy as np


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape)


ARRAYS = {
    "v": lambda: normal(11),
    "w": lambda: normal(2, 11)[1] ** 2,
    "m": lambda: normal(7, 11),
    "f": lambda: np.asfortranarray(normal(2, 7, 11)[0]),
    "c": lambda: normal(5, 7, 11),
    "p": lambda: normal(9, 3),
    "h": lambda: normal(7, 11).astype("f2"),
    "s": lambda: normal(7, 11).astype("f4"),
    "z": lambda: normal(7, 11) + 1j * normal(11, 7).T,
    "i": lambda: (integers(200, 7, 11) - 100).astype("i1"),
    "k": lambda: integers(7, 11),
    "b": lambda: normal(3, 7, 11)[0] > -0.5,
    "nans": lambda: np.where(normal(11, 7).T > 0.5, np.nan, normal(7, 11)),
    "edgy": lambda: np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 2.5, -0.5, 1.5, -0.25]),
    "spd": lambda: normal(5, 4, 4) @ normal(5, 4, 4).mT + np.eye(4),
    "long": lambda: integers(1000, 70_001) / 8,  # a prime: it leaves a tail
}

EXPRESSIONS = """
# Reductions
np.sum(m), m.sum(0), np.sum(c, (0, 2), keepdims=True), i.sum(), i.sum(1, "i1"), f.sum(0), m.sum(()), v.max().sum()
np.prod(v), m.prod(1), np.max(m), np.amax(f, 1), m.max(0), np.min(nans, 0), np.amin(i), m.min()
np.any(m > 2), b.any(0), np.all(b), b.all(1, keepdims=True), np.subtract.reduce(m, 1), np.hypot.reduce(v)
m.sum(where=b), np.prod(m, 0, where=b[0]), i.max(1, initial=90), m.min(0, where=b, initial=0), s.sum(initial=2.5)
np.bitwise_and.reduce(i, where=b), b.all(0, where=m > 0), i.sum(initial=1.5), np.sum(m, 0, out=v)
np.argmax(m), m.argmax(0), np.argmin(f), nans.argmin(1, keepdims=True), b.argmin(keepdims=True)
long.argmax(), long.argmin(), (long + np.arange(70_001)).argmax(), long[1:].argmax(), np.sqrt(long - 1).argmin()
np.cumsum(m), f.cumsum(0), np.cumprod(m, 1), i.cumprod(), b.cumsum(1), np.minimum.accumulate(nans, 1)
long.cumsum(), long[1:].cumsum(), np.maximum.accumulate(long), np.subtract.accumulate(long)
np.ptp(m), np.ptp(i, 0, keepdims=True), np.count_nonzero(b, 1), np.count_nonzero(k), np.trace(m), c.trace(1, 1, 2)
# Statistics
np.mean(m), s.mean(0), i.mean(1, keepdims=True), h.mean(), z.mean(0), s.mean(1, where=b), m.mean(dtype="f4")
np.var(m), s.var(0, ddof=1), z.var(1), i.var(), np.std(f, 0), s.std(where=b), s.std(dtype=float), (v + 1e8).var()
np.average(m), np.average(m, 1, w), np.average(i, weights=b), np.average(s, 0, s * s, keepdims=True)
np.cov(m), np.cov(v), np.cov(v, w), np.cov(s, rowvar=False, bias=True), np.cov(z, ddof=2), np.corrcoef(m, f)
np.nansum(nans), np.nanprod(nans, 0), np.nancumsum(nans, 1), np.nancumprod(nans, 0), np.nansum(i)
np.nanmax(nans), np.nanmin(nans, 0), np.nanargmax(nans, 1), np.nanargmin(nans), np.nanmean(nans.astype("f4"), 0)
np.nanvar(nans), np.nanstd(nans, 0, ddof=4), np.nanvar(i, 1), np.nanmean(i), np.nanmean(nans * np.nan, 1)
np.nanmean(nans, axis=0, dtype=None), np.nanvar(nans, dtype=None), np.nanstd(nans, axis=1, dtype=None, ddof=1)
np.median(m), np.median(i, 0), np.median(c, (0, 2), keepdims=True), np.median(nans, 1), np.nanmedian(nans, 1)
np.percentile(s, 30, 1), np.percentile(s, [5, 50], 0, keepdims=True), np.quantile(i, 0.3, method="lower")
np.nanpercentile(nans, (10, 20, 30), axis=1), np.nanquantile(nans, 0.5)
np.histogram(m), np.histogram(s, 5, (-1, 1)), np.histogram(i, 4, density=True), np.histogram(v * 0, 3)
np.histogram(m, [-1, 0, 0.5, 3], weights=f), np.histogram(m, np.sort(v)), np.histogram(s, 7, weights=s)
np.bincount(k), np.bincount(k, w), np.bincount(k, minlength=20)
# Products
m @ v, np.matmul(c, f.T), np.linalg.matmul(v, m.T), np.dot(m, f.T), v.dot(w), np.dot(c, c.mT), np.dot(i, 3)
np.vdot(z, m), np.inner(m, c), np.inner(v, w), np.vecdot(z, v), np.linalg.vecdot(m, f, axis=0), np.inner(b, b)
np.matvec(c, v), np.vecmat(z, c[0].T)
np.outer(v, m), np.subtract.outer(k, s), np.kron(m, p), np.kron(v, i), np.outer(edgy, edgy)
np.tensordot(c, m), np.tensordot(c, c, ([0, 2], [0, 2])), np.tensordot(m, f), np.tensordot(v, k, 0)
np.linalg.multi_dot([m, f.T, m, v]), np.linalg.multi_dot([v, m.T, f, w]), np.linalg.multi_dot([m, v])
np.linalg.matrix_power(spd, 5), np.linalg.matrix_power(spd[0], -2), np.linalg.matrix_power(spd, 1)
np.einsum("ij,kj", m, f), np.einsum("ij,ij->i", m, s), np.einsum("bij,bkj->bik", c, c), np.einsum("i,i", v, w)
np.einsum("ij,kj,kl,l->i", m, f, m, v, optimize=True), np.einsum("...j,j", c, v), np.einsum("ij,ij", i, i)
np.einsum("bii->bi", spd), np.einsum("bii", spd), np.einsum("ij->ji", m), np.einsum("ij->", i), np.einsum("ij,kj", b, b)
np.einsum("i,j", edgy, edgy), np.einsum("ij,ij->j", m[:1], f), np.einsum(m, [0, 1], z, [2, 1], [2])
np.einsum(",i", 2, v), np.cross(p, p[::-1]), np.cross(p.T, [[1], [2], [3]], axis=0)
# Linear algebra
np.linalg.solve(spd, spd[0, 0]), np.linalg.inv(spd), np.linalg.cholesky(spd, upper=True), np.linalg.det(spd[0])
np.linalg.slogdet(spd), np.linalg.eigh(spd, "U"), np.linalg.eigvalsh(spd), np.linalg.det(i[:, :7])
np.linalg.qr(c), np.linalg.qr(p, "complete"), np.linalg.qr(s, "r"), np.linalg.svd(c), np.linalg.svd(p, False)
np.linalg.svdvals(z), np.linalg.pinv(c), np.linalg.matrix_rank(m), np.linalg.cond(spd)
np.linalg.norm(c), np.linalg.norm(z, axis=0), np.linalg.norm(i, keepdims=True), np.linalg.norm(s, 3, 1)
[np.linalg.norm(v, order) for order in (0, 1, 2, -1, np.inf, -np.inf)]
[np.linalg.norm(c, order, (2, 0), True) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
# Transforms and sorts
np.fft.fft(m), np.fft.ifft(z, 5, 0), np.fft.rfft(s, norm="ortho"), np.fft.irfft(z), np.fft.hfft(z, 9), np.fft.ihfft(f)
np.fft.fft2(c), np.fft.ifft2(z), np.fft.rfft2(s), np.fft.irfft2(z, (4, 9)), np.fft.fftshift(m), np.fft.ifftshift(m, 1)
np.fft.fftn(c), np.fft.ifftn(c, axes=(2, 0)), np.fft.rfftn(c, (4, 6), (0, 1)), np.fft.irfftn(z, norm="forward")
np.sort(nans), np.sort(f, 0), np.sort(i, None), np.argsort(f, 0), k.argsort(kind="stable"), m.sort(0)
np.partition(m, 3)[:, 3], np.argpartition(m, -2, 0)[-2], v.argpartition(4)[4]
# Views and reshapes
np.transpose(c, (1, 0, 2)), np.swapaxes(c, 0, 2), np.moveaxis(c, 0, -1), np.rollaxis(c, 2), np.matrix_transpose(c)
m.T, c.mT, c.transpose(2, 0, 1), c.swapaxes(0, 1), m[:1].squeeze(), np.squeeze(m[:, :1]), np.expand_dims(m, 1)
np.flip(c), np.fliplr(m), np.flipud(m), np.rot90(m), np.broadcast_to(v, (3, 11)), np.diagonal(m, 1), c.diagonal()
np.split(v, [2, 5]), np.array_split(m, 3), np.hsplit(m, [4]), np.vsplit(m, 7), np.dsplit(c, [1]), np.unstack(p, axis=1)
np.reshape(m, (11, 7)), f.reshape(-1), c.reshape(35, 11, order="F"), np.ravel(m), f.ravel(), m.flatten()
np.atleast_1d(v.max(), v), np.atleast_2d(v), np.atleast_3d(v, m, 2.0)
np.shape(m), np.ndim(m), np.size(m, axis=1), f.strides, f.flags.f_contiguous, m.T.flags["C"], m.flags.writeable
np.shares_memory(m, m.copy()), np.may_share_memory(m + 1, m), np.shares_memory(m[::2], m[1::2])
np.result_type(s, 1.0), np.can_cast(i, "f4"), np.iscomplexobj(z), np.isrealobj(z)
np.diag_indices_from(spd[0] * 2), np.tril_indices_from(m, 1), np.triu_indices_from(f)
# Joins
np.concatenate([m, i], 1), np.concatenate([f, f]), np.concatenate((v.max(), m), None), np.append(v, 1)
np.append(m, f, 0)
np.stack([m, s], -1), np.stack([v.max(), 2]), np.vstack([m, v]), np.hstack([v, 1, k]), np.hstack([m, f])
np.dstack([v, w])
np.column_stack([v, m.T]), np.block([[m, f], [v, w]]), np.block([v, 1])
np.repeat(m, 2), f.repeat(3, 0), np.repeat(v, 1), np.tile(v, 2), np.tile(f, (2, 1, 3)), np.tile(f, 1)
np.roll(v, 3), np.roll(f, -12), np.roll(f, (1, -2), (0, 1)), np.roll(m, 7, 0), np.roll(c, 1, (0, 2))
np.pad(m, 1), np.pad(f, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))), np.pad(i, 2, constant_values=1.5)
[np.pad(m, ((2, 3), (0, 6)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")], np.pad(v, 0)
# Differences
np.diff(m), np.diff(i, 2, 0), np.diff(b), np.diff(s, prepend=0), np.diff(v, append=w)
np.gradient(m), np.gradient(s, 0.5, axis=1), np.gradient(i, 2, 3, edge_order=2), np.gradient(v, w.max())
np.trapezoid(v), np.trapezoid(s, dx=0.1, axis=0), np.trapezoid(m, w), np.trapezoid(m, f, axis=0)
# Selection
np.take(m, k), c.take(k.reshape(1, 11), 1), np.take(v, -1), np.take(m, [20, -3], 1, mode="wrap")
np.take_along_axis(m, m.argsort(0), 0), np.take_along_axis(m, k[None], 1), np.take_along_axis(m, k, None)
np.triu(c), np.tril(nans, -1), np.triu(b, 2), np.diag(v), np.diag(k, -2), np.diag(m, 1)
np.fill_diagonal(m, 0), np.fill_diagonal(f, v[:7]), np.fill_diagonal(i, 2.5)
# Elementwise
np.clip(m, -1, 1), s.clip(0), np.clip(i, None, 3), np.clip(i, -0.5, v), np.clip(k, a_min=5, a_max=2)
np.clip(edgy, 0, 1), np.clip(edgy, -1, -0.0), np.clip(edgy, np.zeros(9), 1), np.clip(edgy, np.nan, 1)
v.max().clip(0, 1), np.round(edgy), np.around(m, 2), s.round(1), np.round(m * 1000, -2), v.max().round(3)
np.isclose(m, s), np.isclose(edgy, edgy[::-1]), np.isclose(edgy, edgy, equal_nan=True), np.isclose(k, 3, atol=1)
np.allclose(m, s, 1e-3), np.allclose(m, f), np.array_equal(m, m + 0), np.array_equal(m, v)
np.nan_to_num(edgy), np.nan_to_num(edgy.astype("f4"), nan=1, neginf=-2), np.nan_to_num(k), np.nan_to_num(edgy.max())
np.real(z), np.imag(z.T), z.real + z[1].imag, m.real, m.imag, z.sum().imag, z.conj(), m.conjugate(), np.angle(z, True)
[(part := z.imag), np.copyto(z.real[1], v), part.sum(), np.multiply(z, 1j, out=z), part.sum(), z.real.reshape(-1)]
m.clip(0, 1, out=m), np.copyto(m[1:], v), np.copyto(s, 1, where=b), f.fill(2), i[1].fill(k.max())
np.polyval(p[0], m), np.polyval([1, 2], k), np.select([b, m > 0], [s, 2]), np.select([v > 0], [k], 0.5), f.imag
# Creation
np.zeros((2, 3), "i4"), np.ones(4), np.empty((2, 3), order="F").strides, np.full((2, 11), v), np.full(3, 2.5, int)
np.zeros_like(f), np.ones_like(i, float), np.empty_like(k) * 0, np.full_like(i, 2.5), np.zeros_like(m, shape=3)
np.eye(4), np.eye(3, 5, -1, dtype=int), np.identity(3, "f4"), np.tri(3, 4, 1), np.indices((2, 3))
np.arange(5000), np.arange(1, 900, 0.1), np.arange(9000, -3, -2, dtype="i4"), np.arange(5000.0, dtype="f4")
np.linspace(-1, 1, 5000), np.linspace(v.min(), 3, 9, False), np.linspace(-9, 9, 5000, dtype=int)
np.meshgrid(v, k, p[0]), np.meshgrid(v, [1, 2], indexing="ij", sparse=True), np.meshgrid(m)
np.logspace(0, 2, 5000), np.logspace(v.max(), 1, 4, base=2)
np.hanning(5000), np.hamming(5001), np.blackman(5000), np.bartlett(5001), np.kaiser(5000, 4)
np.asarray(m), np.asanyarray(f, "f4"), np.array(f), np.ascontiguousarray(f), np.asfortranarray(m), np.asarray(v.max())
np.array([v, w]), np.array([[v.max(), 1], (2, k.max())]), np.array([s.max(), 1.0]), np.array([f, f], "f4")
np.array(v, ndmin=3), np.array([1, 2]) + v.max(), np.asarray([[1.5]]), np.ascontiguousarray(v.max())
np.array(["a"]).size
# NumPy's own code, as a task
np.interp(m, np.sort(v), w, left=0), np.digitize(m, [0, 1]), np.searchsorted(np.sort(v), m, "right"), np.isin(i, k)
np.sort(v).searchsorted(0.5), np.sinc(s), np.i0(v), np.unwrap(m * 5, axis=0), np.vander(v, 3), np.sort_complex(v)
np.convolve(v, p[0]), np.convolve(p[0], k, "same"), np.correlate(v, p[0]), np.ediff1d(m)
"""


def case(expression):
    """The expression as a function of the arrays that it names, and a function that makes those."""
    names = [name for name in compile(expression, "<case>", "eval").co_names if name in ARRAYS]
    names += [name for name in ARRAYS if name not in names and f"({name}," in expression]  # inside a comprehension
    return eval(f"lambda {', '.join(names)}: ({expression})"), lambda: [ARRAYS[name]() for name in names]


CASES = {line: case(line) for line in EXPRESSIONS.splitlines() if line and not line.startswith("#")}
