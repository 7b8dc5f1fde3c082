"""scikit-learn on lazy arrays, against scikit-learn on real ones."""

import types

import numpy as np
import pytest
from reference import traced

from distexec.trace import lazy
from distexec.trace.tracer import Tracer

pytestmark = pytest.mark.slow

_rng = np.random.default_rng(0)
X = _rng.random((200, 4)) * [1, 2, 3, 4]
Y = X.sum(1) + _rng.random(200)
LABELS = np.digitize(Y, [4.5, 6])


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """The shapes of the arrays of all samples and features that were made real during the call."""
    import sklearn

    shapes, hand_out = [], Tracer.hand_out

    def spy(tracer, array, to_write):
        shapes.extend([array.shape] * (tracer.recording and array.size >= X.size))
        return hand_out(tracer, array, to_write)

    monkeypatch.setattr(Tracer, "hand_out", spy)
    monkeypatch.setattr(lazy, "SMALLEST_SHARED", Y.nbytes)
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with sklearn.config_context(array_api_dispatch=True):
        yield shapes


def made(text):
    from sklearn import cluster, decomposition, linear_model, metrics, pipeline, preprocessing

    modules = cluster, decomposition, linear_model, metrics, metrics.pairwise, pipeline, preprocessing
    return eval(text, {name: x for module in modules for name, x in vars(module).items()})


def check(function, *args):
    for got, expected in zip(traced(function, *(x.copy() for x in args))[0], function(*args), strict=True):
        assert type(got) is type(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-9, strict=True)


def fit_and_use(text, y):
    """The targets and the last rows are real arrays, beside the lazy samples."""

    def function(x):
        model = made(text).fit(x, y)
        fitted = [value for name, value in vars(model).items() if name.endswith("_") and np.ndim(value)]
        assert lazy.LazyArray not in map(type, vars(model).values())
        use = model.predict if hasattr(model, "predict") else model.transform
        return *fitted, use(x), use(X[-3:].copy())

    return function


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("PCA(2, svd_solver='covariance_eigh')", None),
        ("Ridge(solver='svd')", Y),
        ("RidgeClassifierCV()", LABELS),
        ("make_pipeline(StandardScaler(), PCA(2, svd_solver='full'))", None),
    ],
    ids=lambda x: x if type(x) is str else "",
)
def test_estimators_keep_the_samples_lazy(text, y, fetched):
    check(fit_and_use(text, y), X)
    assert not fetched


def test_functions_keep_their_arguments_lazy(fetched):
    kernel, r2, f1, curve = made("cosine_similarity, r2_score, f1_score, roc_curve")

    def function(x, y, labels):
        return kernel(x, x[:3]), r2(y, x[:, 3]), f1(labels, labels[::-1], average=None), *curve(labels // 2, y.round())

    check(function, X, Y, LABELS)
    assert not fetched


@pytest.mark.parametrize("text", ["KMeans(2, random_state=0)", "Ridge(solver='cholesky')"])
def test_what_needs_numpys_arrays_gets_them(text, fetched):
    check(fit_and_use(text, Y), X)
    assert fetched


def test_it_starts_again_after_an_array_was_lent_but_not_after_one_was_changed():
    def function(x, change):
        def fit(self, x):
            if type(x) is lazy.LazyArray:
                np.asarray(x)[0] += change
                raise TypeError("only for NumPy's arrays")
            return x.sum()

        model = made("StandardScaler()")
        return types.MethodType(as_sklearns(fit), model)(x + 0)

    def as_sklearns(f):
        code = f.__code__.replace(co_filename="/site-packages/sklearn/a.py")
        return types.FunctionType(code, globals() | {"__name__": "sklearn.a"}, closure=f.__closure__)

    assert traced(function, X, 0)[0] == X.sum()
    with pytest.raises(TypeError, match="only for NumPy's"):
        traced(function, X, 1)


def test_without_the_setting_it_gets_real_arrays(fetched):
    import sklearn

    with sklearn.config_context(array_api_dispatch=False):
        check(fit_and_use("StandardScaler()", None), X)
    assert fetched


def test_an_estimator_goes_on_from_one_call_to_the_next():
    ours, theirs = made("StandardScaler(), StandardScaler()")
    for part in (X, X[::2] * 3):
        traced(lambda x: ours.partial_fit(x), part)
        theirs.partial_fit(part)
    assert type(ours.var_) is np.ndarray
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))


def test_bad_samples_are_refused_in_its_own_words():
    with pytest.raises(ValueError, match="Input X contains NaN"):
        traced(lambda x: made("PCA()").fit(np.where(x > 3, np.nan, x)), X)
